"""A study: grids of settings for each scale, and what to measure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from bgflab._checks import InputError, fold, unknown
from bgflab.models.registry import MODELS
from bgflab.runs.grid import MAX_GRID_SIZE, OTHER_FAMILIES, describe_grid, meaningful_keys
from bgflab.runs.identity import run_id
from bgflab.runs.measurement import Measurement
from bgflab.runs.plan import Experiment
from bgflab.runs.store import Store
from bgflab.runs.tables import StorePath, load_runs
from bgflab.studies.cells import length_seed
from bgflab.studies.selection import with_settings
from bgflab.tasks import get as get_task
from bgflab.training.methods import METHODS
from bgflab.training.spec import RunSpec


class NoSuchRuns(InputError):
    """A scale or filter asks for a value that none of a study's runs has."""


SCALES = ("smoke", "laptop", "paper")
CUSTOM = "custom"

Grid = Mapping[str, Any]


@dataclass(frozen=True)
class Scale:
    grids: Sequence[Grid]
    measurements: tuple[Measurement, ...] = ()
    parts: Mapping[str, "Scale"] = field(default_factory=dict)
    """Further runs, in named groups that each have their own measurements."""
    later: Sequence[Callable[[pd.DataFrame], Sequence[Grid]]] = ()
    """Further stages. Each chooses its runs from the results of those before it, given `with_settings`."""
    varies_lengths: bool = False
    """Whether each run takes its `length_seed` from `cells.length_seed`."""


@dataclass(frozen=True)
class Study:
    name: str
    scales: Mapping[str, Scale]
    default_scale: str = "laptop"
    file: str = ""

    def at(self, scale: str | None = None) -> Experiment:
        """The first stage. To a sweep file without scales, `laptop` and `paper` are only labels."""
        label = self.default_scale if scale is None else fold(str(scale))
        if label not in (*SCALES, self.default_scale):
            raise unknown("scale", scale, SCALES)
        if self.file and label == "smoke" and label not in self.scales:
            raise NoSuchRuns(f"{self.file} has no [scale.smoke]; add one that sets a few steps")
        if label not in self.scales and list(self.scales) != [CUSTOM]:
            raise NoSuchRuns(f"{self.name} has no scale {label!r}, only {', '.join(self.scales)}")
        chosen = self.scales.get(label) or self.scales[CUSTOM]
        parts = {spec: name for name, each in chosen.parts.items() for spec in self._specs(each)}
        own = {spec: chosen.parts[name].measurements for spec, name in parts.items()}
        specs, stage = [*self._specs(chosen), *own], (1, 1 + len(chosen.later))
        return Experiment(specs, chosen.measurements, self.name, label, own, stage, parts)

    def stages(self, scale: str | None, store: StorePath) -> Iterator[Experiment]:
        """First `at`'s runs, then each later stage if by then the store has all runs before it."""
        experiment = self.at(scale)
        yield experiment
        earlier: dict[str, RunSpec] = {}
        _, count = experiment.stage
        for number in range(2, count + 1):
            earlier |= {run_id(spec): spec for spec in experiment.specs}
            if not all(map(Store(store).is_finished, earlier)):
                return
            chosen = self.scales[experiment.scale]
            grids = chosen.later[number - 2](with_settings(load_runs(store, earlier), earlier))
            specs = self._specs(replace(chosen, grids=grids))
            experiment = replace(experiment, specs=specs, stage=(number, count))
            if specs:
                yield experiment

    def _specs(self, scale: Scale) -> list[RunSpec]:
        specs: dict[RunSpec, None] = {}
        for grid in scale.grids:
            described = describe_grid(**grid)
            specs |= dict.fromkeys(map(with_length_seed, described) if scale.varies_lengths else described)
            if len(specs) > MAX_GRID_SIZE:
                raise InputError(f"{self.name} has over {MAX_GRID_SIZE:,} runs, which is the limit")
        return list(specs)


def with_length_seed(spec: RunSpec, model: str | None = None) -> RunSpec:
    """That of its own cell, or of its task with `model`."""
    chosen = length_seed(spec.task.name, model or spec.architecture.name, spec.protocol.seed)
    return replace(spec, protocol=spec.protocol.model_copy(update={"length_seed": chosen}))


def smoke(grids: Sequence[Grid]) -> list[Grid]:
    """The same cells, each for a moment: one seed, tiny models, short strings."""
    tiny = {"seed": 0, "steps": 6, "eval_every": 3, "batch_size": 8, "hidden_size": 16}
    short = {"train_length": 5, "test_length": 8, "test_examples": 16}
    # A window that the six steps outlast, so that the filter is exercised.
    windows = [{"window": 2} if "window" in meaningful_keys({**grid, "window": 2}) else {} for grid in grids]
    return [{**grid, **tiny, **short, **window} for grid, window in zip(grids, windows, strict=True)]


def filtered(
    experiment: Experiment,
    tasks: Sequence[str] = (),
    models: Sequence[str] = (),
    optimizers: Sequence[str] = (),
    seeds: Sequence[int] = (),
    parts: Sequence[str] = (),
) -> Experiment:
    """Only the runs with these values. An empty filter keeps all, and a value that no run has is an error."""
    if parts and not experiment.parts:
        raise NoSuchRuns(f"{experiment.study} has no parts")
    specs = [(spec, spec.settings | {"part": experiment.parts.get(spec)}) for spec in experiment.specs]
    unregistered = [name for each in OTHER_FAMILIES for name in (each.task_name, each.model_name)]
    filters: list[tuple[str, Sequence[Any], Any]] = [
        ("task", tasks, lambda name: get_task(name).name),
        ("model", models, MODELS.canonical),
        ("optimizer", optimizers, METHODS.canonical),
        ("part", parts, str),
        ("seed", seeds, int),
    ]
    for key, values, canonical in filters:
        present = dict.fromkeys(settings[key] for _, settings in specs)
        spellings = {fold(str(value)): value for value in (*unregistered, *present)}
        wanted = [
            value if value in present else spellings.get(fold(str(value))) or canonical(value)
            for value in values
        ]
        for value in wanted:
            if value not in present:
                found = ", ".join(map(str, present))
                raise NoSuchRuns(
                    f"no selected run of {experiment.study} has {key} {value}; there are {found}"
                )
        specs = [(spec, settings) for spec, settings in specs if not wanted or settings[key] in wanted]
    return replace(experiment, specs=[spec for spec, _ in specs])
