"""Gives each of the flat settings that users write to the part of a run that it belongs to."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bgflab._checks import Component, InputError, Options, fold, unknown
from bgflab.models.answers import KINDS
from bgflab.models.registry import MODELS
from bgflab.training.methods import METHODS
from bgflab.training.metrics import Metrics
from bgflab.training.per_step import per_step
from bgflab.training.protocol import PARTS, RESERVED_NAMES, YIELDING

Axes = Mapping[str, Sequence[Any]]
"""Each setting's values."""
_ELSEWHERE = {
    "callbacks": "train and train_many; a sweep records metrics=[...] instead",
    "measure": "sweep and compare; train records metrics=[...] instead",
    "keep_state": "sweep and compare, or --keep-state; a run from train can always resume",
    "protocol": "compare",
}


def option_name(part: Component, role: str, key: str) -> str | None:
    """The part's own name for a setting, which may be spelt `model_<name>` or `optimizer_<name>`."""
    names = part.setting_names
    if key in names and key not in RESERVED_NAMES:
        return key
    name = key.removeprefix(f"{role}_")
    return name if name != key and (name in names or "**" in names) else None


def variants(part: Component, role: str, axes: Axes) -> list[Options]:
    own: dict[str, Sequence[Any]] = {}
    for key, values in axes.items():
        name = option_name(part, role, key)
        # The plain name was probably meant for the loop, which would never see it.
        if name in own and name in YIELDING and name != "answers":
            raise InputError(f"{name} and {role}_{name} both set the {name} of {part.name}; give only one")
        if name:
            own[name] = values
    return combinations(part.options, part.name, own)


def combinations(options: type[Options], owner: str, axes: Axes) -> list[Any]:
    chosen = itertools.product(*axes.values())
    return [options.checked(dict(zip(axes, values, strict=True)), owner) for values in chosen]


class LoopSettings:
    """The protocol's share of a grid. It depends on the parts, since those of a user may take some."""

    def __init__(self, axes: Axes, names: Iterable[str]) -> None:
        self._given = {name: axes[name] for name in names if name in axes}
        self._read: dict[str, list[Any]] = {}

    def beside(self, *parts: Component) -> dict[str, Sequence[Any]]:
        taken = {name for part in parts for name in part.arguments if name in YIELDING}
        # Model and loop must agree on the kind of answer, so both are told.
        if all(each in KINDS for each in map(fold, map(str, self._given.get("answers", ())))):
            taken.discard("answers")
        return {name: self._values(name) for name in self._given if name not in taken}

    def _values(self, name: str) -> Sequence[Any]:
        """Read once, so that all runs share a function's table."""
        if name not in ("metrics", "schedule", "train_length"):
            return self._given[name]
        if name not in self._read:
            read = Metrics.checked if name == "metrics" else functools.partial(per_step, name)
            self._read[name] = list(map(read, self._given[name]))
        return self._read[name]


def require_one_meaning(key: str, architectures: Sequence[Component]) -> None:
    takes = {key in each.arguments for each in architectures}
    if key in YIELDING and key != "answers" and len(takes) > 1:
        raise InputError(f"both the loop and a model of yours take {key}; for the model's, write model_{key}")


def require_one_owner(
    key: str, architectures: Sequence[Component], methods: Sequence[Component], general: Sequence[str]
) -> None:
    require_one_meaning(key, architectures)
    for_model = any(option_name(part, "model", key) for part in architectures)
    for_method = any(option_name(part, "optimizer", key) for part in methods)
    if for_model and for_method:
        raise InputError(f"both model and optimizer take {key}; write model_{key} or optimizer_{key}")
    if for_model or for_method or key in (*PARTS, *general):
        return
    if key in _ELSEWHERE:
        raise InputError(f"{key} is for {_ELSEWHERE[key]}")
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
    raise unknown("setting", key, [*PARTS, *(name for name in general if name != "length_curriculum"), *own])
