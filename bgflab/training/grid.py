"""Turns the flat settings that users write into descriptions of runs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bgflab._checks import Component, InputError, Options, fold, unknown
from bgflab.models.registry import MODELS
from bgflab.sudoku.task import Sudoku
from bgflab.training.curriculum import spec as curriculum
from bgflab.training.methods import METHODS, Method
from bgflab.training.own_parts import find_architecture, find_method
from bgflab.training.own_tasks import find_task, task_fingerprint
from bgflab.training.spec import RESERVED_NAMES, Protocol, RunSpec

_SUDOKU_RATE = 1e-4
MAX_GRID_SIZE = 100_000
_PARTS = ("task", "model", "optimizer")
_GENERAL_KEYS = (*_PARTS, *Protocol.model_fields)

Axes = Mapping[str, Sequence[Any]]


def describe(**settings: Any) -> RunSpec:
    (spec,) = _specs({name: [value] for name, value in settings.items()})
    return spec


def describe_grid(**settings: Any) -> list[RunSpec]:
    """Every combination of the settings given as lists. A setting applies wherever it has a meaning."""
    return _specs({name: axis(name, value) for name, value in settings.items()})


def axis(name: str, value: Any) -> Sequence[Any]:
    """The values that a setting stands for."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | range):
        return [value]
    if value[MAX_GRID_SIZE:]:
        raise InputError(f"{name} has too many values; the limit is {MAX_GRID_SIZE:,} runs")
    if not value:
        raise InputError(f"{name} is an empty list")
    return value


def _specs(axes: Axes) -> list[RunSpec]:
    if (size := math.prod(map(len, axes.values()))) > MAX_GRID_SIZE:
        raise InputError(f"these lists combine to {size:,} runs; the limit is {MAX_GRID_SIZE:,}")
    methods = _methods(axes.get("task", []), axes.get("optimizer", [None]))
    specs = (_sudoku_specs if is_sudoku(axes.get("task", [])) else _length_specs)(axes, methods)
    for spec in specs:
        spec.method.updater.check(spec)
    return list(dict.fromkeys(specs))


def _methods(tasks: Sequence[Any], optimizers: Sequence[Any]) -> list[Method]:
    """The default is the optimizer of the task's paper."""
    default = "adam" if is_sudoku(tasks) else "bgf"
    return [find_method(default if each is None else each) for each in optimizers]


def is_sudoku(tasks: Sequence[Any]) -> bool:
    found = [isinstance(task, str) and fold(task) == Sudoku.name for task in tasks]
    if any(found) and not all(found):
        raise InputError("sudoku has settings of its own, so it needs a grid apart from other tasks")
    return any(found)


def _sudoku_specs(axes: Axes, methods: Sequence[Method]) -> list[RunSpec]:
    model = curriculum.SUDOKU_MODEL
    for name in axes.get("model", [None]):
        curriculum.require_the_model(name)
    for key in axes.keys() & set(curriculum.LENGTH_SETTINGS):
        raise InputError(f"{key} is not a setting of sudoku")
    own = {key: values for key, values in axes.items() if key in (*curriculum.SETTINGS, "steps")}
    others = {key: values for key, values in axes.items() if key not in own}
    for key in others:
        _require_one_owner(key, [model], methods, curriculum.SETTINGS)
    rated = {"lr": [_SUDOKU_RATE], **others}
    tuned = [
        (each, options)
        for each in methods
        for options in _variants(each, "optimizer", others if each.fingerprint else rated)
    ]
    return [
        curriculum.CurriculumSpec(Sudoku(dict(sizes)["board_size"]), model, sizes, method, tuning, protocol)
        for sizes, (method, tuning), protocol in itertools.product(
            _variants(model, "model", others), tuned, _combinations(curriculum.Curriculum, "sudoku", own)
        )
    ]


def _length_specs(axes: Axes, methods: Sequence[Method]) -> list[RunSpec]:
    architectures = [find_architecture(model) for model in axes.get("model", [None])]
    for key in axes:
        _require_one_owner(key, architectures, methods, _GENERAL_KEYS)
    if "task" not in axes:
        raise InputError("the setting 'task' is missing")
    tasks = [(task, task_fingerprint(task)) for task in map(find_task, axes["task"])]

    sized = [(each, options) for each in architectures for options in _variants(each, "model", axes)]
    tuned = [(each, options) for each in methods for options in _variants(each, "optimizer", axes)]
    return [
        RunSpec(task, architecture, sizes, method, tuning, protocol, code)
        for (task, code), (architecture, sizes), (method, tuning), protocol in itertools.product(
            tasks, sized, tuned, _protocols(axes)
        )
    ]


def _protocols(axes: Axes) -> list[Protocol]:
    own = {key: axes[key] for key in Protocol.model_fields if key in axes}
    confounds = [
        Protocol.checked({"confound": each}, "training").confound for each in own.pop("confound", [None])
    ]
    if not any(confounds):
        return _combinations(Protocol, "training", own)
    if "confound_rate" not in own:
        raise InputError("confound needs a confound_rate, such as 0.9")
    # The clean control of a grid has no rate.
    variants = [{"confound": [each]} if each else {"confound_rate": [0]} for each in confounds]
    return [protocol for each in variants for protocol in _combinations(Protocol, "training", own | each)]


def meaningful_keys(settings: Mapping[str, Any]) -> set[str]:
    """Those of a grid's settings that apply to at least one of its runs."""
    models = axis("model", settings.get("model"))
    methods = _methods(axis("task", settings.get("task")), axis("optimizer", settings.get("optimizer")))
    owners: list[tuple[Component, str]] = [(each, "optimizer") for each in methods]
    if is_sudoku(axis("task", settings.get("task"))):
        owners.append((curriculum.SUDOKU_MODEL, "model"))
        general = {*_PARTS, *curriculum.SETTINGS}
    else:
        owners += [(find_architecture(each), "model") for each in models]
        general = set(_GENERAL_KEYS)
    if not any(axis("confound", settings.get("confound"))):
        general.discard("confound_rate")
    return {key for key in settings if key in general or any(_option_name(*owner, key) for owner in owners)}


def _option_name(part: Component, role: str, key: str) -> str | None:
    """The part's own name for a setting, which may be spelt `model_<name>` or `optimizer_<name>`."""
    names = part.setting_names
    if key in names and key not in RESERVED_NAMES:
        return key
    name = key.removeprefix(f"{role}_")
    return name if name != key and (name in names or "**" in names) else None


def _variants(part: Component, role: str, axes: Axes) -> list[Options]:
    own = {name: values for key, values in axes.items() if (name := _option_name(part, role, key))}
    return _combinations(part.options, part.name, own)


def _combinations(options: type[Options], owner: str, axes: Axes) -> list[Any]:
    combinations = itertools.product(*axes.values())
    return [options.checked(dict(zip(axes, values, strict=True)), owner) for values in combinations]


def _require_one_owner(
    key: str, architectures: Sequence[Component], methods: Sequence[Component], general: Sequence[str]
) -> None:
    for_model = any(_option_name(part, "model", key) for part in architectures)
    for_method = any(_option_name(part, "optimizer", key) for part in methods)
    if for_model and for_method:
        raise InputError(f"both model and optimizer take {key}; write model_{key} or optimizer_{key}")
    if for_model or for_method or key in _GENERAL_KEYS:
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
    raise unknown("setting", key, [*general, *own])
