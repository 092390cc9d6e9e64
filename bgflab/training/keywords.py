"""Gives each of the flat settings that users write to the part of a run that it belongs to."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from bgflab._checks import Component, InputError, Options, unknown
from bgflab.models.registry import MODELS
from bgflab.training.methods import METHODS
from bgflab.training.protocol import PARTS, RESERVED_NAMES

Axes = Mapping[str, Sequence[Any]]
"""Each setting's values."""


def option_name(part: Component, role: str, key: str) -> str | None:
    """The part's own name for a setting, which may be spelt `model_<name>` or `optimizer_<name>`."""
    names = part.setting_names
    if key in names and key not in RESERVED_NAMES:
        return key
    name = key.removeprefix(f"{role}_")
    return name if name != key and (name in names or "**" in names) else None


def variants(part: Component, role: str, axes: Axes) -> list[Options]:
    own = {name: values for key, values in axes.items() if (name := option_name(part, role, key))}
    return combinations(part.options, part.name, own)


def combinations(options: type[Options], owner: str, axes: Axes) -> list[Any]:
    chosen = itertools.product(*axes.values())
    return [options.checked(dict(zip(axes, values, strict=True)), owner) for values in chosen]


def require_one_owner(
    key: str, architectures: Sequence[Component], methods: Sequence[Component], general: Sequence[str]
) -> None:
    for_model = any(option_name(part, "model", key) for part in architectures)
    for_method = any(option_name(part, "optimizer", key) for part in methods)
    if for_model and for_method:
        raise InputError(f"both model and optimizer take {key}; write model_{key} or optimizer_{key}")
    if for_model or for_method or key in (*PARTS, *general):
        return
    for chosen, built_in in (
        (architectures, [MODELS.get(name) for name in MODELS.names()]),
        (methods, [METHODS.get(name) for name in METHODS.names()]),
    ):
        if owners := [part.name for part in built_in if key in part.setting_names]:
            names = " or ".join(dict.fromkeys(part.name for part in chosen))
            raise InputError(f"{key} is not a setting of {names}; it belongs to {', '.join(owners)}")
    if key.lower().replace("-", "_") in ("learning_rate", "beta"):
        raise InputError(f"unknown setting {key!r}; did you mean {'balance' if key == 'beta' else 'lr'!r}?")
    own = [name for part in (*architectures, *methods) for name in part.setting_names if name != "**"]
    raise unknown("setting", key, [*PARTS, *general, *own])
