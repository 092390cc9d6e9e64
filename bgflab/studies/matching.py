"""Gives any task, model and optimizer the seeds and budget of the main benchmark."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from bgflab._checks import InputError
from bgflab.studies.cells import LAPTOP_RATES, laptop_cell, paper_cell
from bgflab.studies.study import smoke
from bgflab.training.curriculum.spec import CurriculumSpec
from bgflab.training.grid import axis, describe_grid, meaningful_keys
from bgflab.training.own_parts import find_architecture, find_method
from bgflab.training.own_tasks import find_task
from bgflab.training.spec import RESERVED_NAMES, Protocol, RunSpec

_PARTS = ("task", "model", "optimizer")


def _cell(scale: str, task: Any, model: Any, optimizer: Any) -> Mapping[str, Any]:
    """The benchmark's nearest cell. A model that it lacks goes as its RNN does, and an optimizer as Adam."""
    architecture, method = find_architecture(model), find_method(optimizer)
    name = {"transformer_rotary": "transformer_relative"}.get(architecture.name, architecture.name)
    cell = (paper_cell if scale == "paper" else laptop_cell)(
        find_task(task).name,
        name if name in LAPTOP_RATES and not architecture.fingerprint else "rnn",
        "adam" if method.fingerprint else method.name,
    )
    return smoke([cell])[0] if scale == "smoke" else cell


def _sizes_and_rates(cell: Mapping[str, Any], model: Any, optimizer: Any) -> dict[str, Any]:
    """A user's own parts keep their defaults."""
    return {
        f"{role}_{name}": value
        for role, part in (("model", find_architecture(model)), ("optimizer", find_method(optimizer)))
        for name, value in cell.items()
        if not part.fingerprint and name in part.setting_names
    }


def matched_specs(scale: str, settings: Mapping[str, Any]) -> list[RunSpec]:
    """The runs of a grid. Its own settings override the benchmark's, and the first model sets the budget."""
    # Checked as a whole, since a setting need not apply to every run.
    if isinstance(describe_grid(**settings)[0], CurriculumSpec):
        raise InputError("compare is for tasks with lengths; train sudoku with bgflab.sweep")
    tasks, models, optimizers = (axis(part, settings[part]) for part in _PARTS)
    specs = []
    for task, model, optimizer in itertools.product(tasks, models, optimizers):
        first = _cell(scale, task, models[0], optimizer)
        budget = {name: value for name, value in first.items() if name in Protocol.model_fields}
        given = {**settings, "task": task, "model": model, "optimizer": optimizer}
        meaningful = meaningful_keys(given)
        grid = budget | _sizes_and_rates(_cell(scale, task, model, optimizer), model, optimizer)
        specs += describe_grid(**grid | {name: each for name, each in given.items() if name in meaningful})
    return list(dict.fromkeys(specs))


def names_of(spec: RunSpec, settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The run's task, model and optimizer, each with those of its settings that the grid varies."""
    varied = {name for name, value in settings.items() if len(axis(name, value)) > 1} - {"seed"}
    for role, name, options in (
        ("task", spec.task.name, spec.protocol),
        ("model", spec.architecture.name, spec.model_options),
        ("optimizer", spec.method.name, spec.method_options),
    ):
        own = varied if role == "task" else varied - set(RESERVED_NAMES)
        shown = [f"{key}={value}" for key, value in options if own & {key, f"{role}_{key}"}]
        yield role, ", ".join([name, *shown])
