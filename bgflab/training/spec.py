"""The validated, frozen description of one run."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from bgflab import tasks
from bgflab._checks import InputError, Options, unknown
from bgflab.models.registry import MODELS, Architecture
from bgflab.training.methods import METHODS, Method

DEFAULT_MODEL, DEFAULT_OPTIMIZER = "rnn", "bgf"
MAX_GRID_SIZE = 1_000_000


class Protocol(Options):
    """How a run is trained and scored. The defaults are the paper's."""

    steps: int = Field(default=100_000, ge=1, le=10**9)
    batch_size: int = Field(default=128, ge=1, le=10**6)
    train_length: int = Field(default=40, ge=1, le=10**5)
    """Each step draws one length from 1 to this."""
    test_length: int = Field(default=100, ge=1, le=10**6)
    test_examples: int = Field(default=256, ge=1, le=10**6)
    eval_every: int = Field(default=100, ge=1)
    max_grad_norm: float | None = Field(default=1.0, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)
    length_seed: int = Field(default=0, ge=0, lt=2**63)


@dataclass(frozen=True)
class RunSpec:
    task: tasks.Task
    architecture: Architecture
    method: Method
    model_options: Options
    method_options: Options
    protocol: Protocol

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, defaults included, as `train` takes them."""
        return {
            "task": self.task.name,
            "model": self.architecture.name,
            **dict(self.model_options),
            "optimizer": self.method.name,
            **dict(self.method_options),
            **dict(self.protocol),
        }

    def __str__(self) -> str:
        return f"{self.task.name}/{self.architecture.name}/{self.method.name}/seed {self.protocol.seed}"


def describe(
    task: Any, model: Any = DEFAULT_MODEL, optimizer: Any = DEFAULT_OPTIMIZER, **settings: Any
) -> RunSpec:
    (spec,) = _specs([task], [model], [optimizer], {name: [value] for name, value in settings.items()})
    return spec


def describe_grid(
    task: Any, model: Any = DEFAULT_MODEL, optimizer: Any = DEFAULT_OPTIMIZER, **settings: Any
) -> list[RunSpec]:
    """Every combination of the settings given as lists. A setting applies wherever it has a meaning."""
    axes = {name: _axis(name, value) for name, value in settings.items()}
    return _specs(_axis("task", task), _axis("model", model), _axis("optimizer", optimizer), axes)


def _axis(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | range):
        return [value]
    if len(value) == 0:
        raise InputError(f"{name} is an empty list")
    return value


def _specs(task_axis: Any, model_axis: Any, method_axis: Any, axes: Mapping[str, Any]) -> list[RunSpec]:
    size = math.prod(map(len, [task_axis, model_axis, method_axis, *axes.values()]))
    if size > MAX_GRID_SIZE:
        raise InputError(f"these lists combine to {size:,} runs; the limit is {MAX_GRID_SIZE:,}")
    chosen_tasks = [tasks.get(task) for task in task_axis]
    architectures = [MODELS.get(model) for model in model_axis]
    methods = [METHODS.get(method) for method in method_axis]
    _refuse_unused(axes, [*architectures, *methods])

    def variants(options: type[Options], owner: str) -> list[Any]:
        own = {name: values for name, values in axes.items() if name in options.model_fields}
        combinations = itertools.product(*own.values())
        return [options.checked(dict(zip(own, values, strict=True)), owner) for values in combinations]

    sized = [(each, options) for each in architectures for options in variants(each.options, each.name)]
    tuned = [(each, options) for each in methods for options in variants(each.options, each.name)]
    specs = (
        RunSpec(task, architecture, method, model_options, method_options, protocol)
        for task, (architecture, model_options), (method, method_options), protocol in itertools.product(
            chosen_tasks, sized, tuned, variants(Protocol, "training")
        )
    )
    return list(dict.fromkeys(specs))


def _refuse_unused(names: Iterable[str], parts: list[Architecture | Method]) -> None:
    valid = [*Protocol.model_fields, *(name for part in parts for name in part.options.model_fields)]
    for name in names:
        if name in valid:
            continue
        everything: list[Architecture | Method] = [
            *map(MODELS.get, MODELS.names()),
            *map(METHODS.get, METHODS.names()),
        ]
        if owners := [part.name for part in everything if name in part.options.model_fields]:
            chosen = " or ".join(dict.fromkeys(part.name for part in parts))
            raise InputError(f"{name} is not a setting of {chosen}; it belongs to {', '.join(owners)}")
        raise unknown("setting", name, ["task", "model", "optimizer", *valid])
