"""The validated, frozen description of one run."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from torch import nn

from bgflab._checks import Component, InputError, Options
from bgflab.models.answers import require_alignable
from bgflab.models.base import padded_length, require_no_computation
from bgflab.models.positions import require_positions
from bgflab.models.registry import Architecture
from bgflab.models.transformer import PositionOptions
from bgflab.tasks import Task
from bgflab.tasks.composition import Composition
from bgflab.tasks.confounds import LabelCue, planted
from bgflab.tasks.levels import PASS_MARK
from bgflab.training.methods import Method
from bgflab.training.methods.base import Setup
from bgflab.training.own_tasks import label_of, remember_task
from bgflab.training.protocol import RESERVED_NAMES, YIELDING, Protocol
from bgflab.training.randomness import Stream, generator
from bgflab.training.result import CURVES, SUMMARY


@dataclass(frozen=True)
class RunSpec:
    has_lengths: ClassVar[bool] = True
    """Whether its task has inputs of any length, which measurements rely on."""
    fit_mark: ClassVar[float] = PASS_MARK

    plain_task: Task = field(hash=False)
    architecture: Architecture
    model_options: Options
    method: Method
    method_options: Options
    protocol: Protocol
    task_fingerprint: str = field(default="", compare=False)
    trace: dict[str, Any] | None = field(default=None, compare=False)
    """For a user's code: how it behaved when its sweep began."""
    id_ending: str = field(default="", compare=False)
    """Tells apart the runs of one code that behave differently."""

    @property
    def task(self) -> Task:
        """What the model is built for and tested on. A cue says nothing here."""
        return LabelCue(self.plain_task, 0) if self.protocol.confound == "label_cue" else self.plain_task

    @property
    def training_task(self) -> Task:
        protocol, task = self.protocol, self.plain_task
        if isinstance(task, Composition):
            task = task.only("training")
        if protocol.confound is None:
            return task
        return planted(task, protocol.confound, protocol.confound_rate, protocol.train_length)

    @property
    def setup(self) -> Setup:
        method, tasks = self.method, (self.training_task, self.task)
        return Setup(method.name, method.factory, self.method_options, self.protocol, *tasks)

    @property
    def own_steps(self) -> int:
        """Those that the runs of a stack take in turns, with one model."""
        return 0

    def __post_init__(self) -> None:
        _ = self.training_task  # Refuses a confound that does not fit the task.
        protocol = self.protocol
        require_no_computation(self.model_options, protocol.answers)
        if protocol.answers == "aligned":
            require_alignable(self.task, (*protocol.lengths, protocol.test_length))
        for name in protocol.metrics.names if protocol.metrics else ():
            if name in (*CURVES, *SUMMARY, *self.settings, "run_id"):
                raise InputError(
                    f"a metric cannot be called {name}, which is a column already; "
                    f'write {{"my_{name}": function}}'
                )
        if isinstance(options := self.model_options, PositionOptions) and options.position_range:
            longest = max(protocol.train_length, protocol.test_length)
            require_positions(
                padded_length(self.task, options.computation_steps, longest, protocol.answers),
                options.position_range,
            )

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, defaults included, as `train` takes them."""
        taken = self.taken_by_parts
        return {
            "task": label_of(self.plain_task) if self.task_fingerprint else self.task.name,
            "model": self.architecture.name,
            **self.model_settings,
            "optimizer": self.method.name,
            **self._keyed("optimizer", self.method_options, self.method, self.architecture),
            **{name: value for name, value in self.protocol if name not in taken},
        }

    @property
    def taken_by_parts(self) -> set[str]:
        """The loop's settings that go to a user's model or optimizer instead."""
        return set(YIELDING) & {*self.architecture.arguments, *self.method.arguments}

    @property
    def model_settings(self) -> dict[str, Any]:
        return self._keyed("model", self.model_options, self.architecture, self.method)

    @property
    def score_names(self) -> tuple[str, str]:
        """What training accuracy and test accuracy are of."""
        protocol = self.protocol
        return (
            f"accuracy at lengths {protocol.min_length} to {protocol.train_length}",
            f"accuracy at length {protocol.test_length}",
        )

    @property
    def task_key(self) -> tuple[str, str, bool]:
        """Stands for `task`, which as a user's own may not be hashable."""
        return self.plain_task.name, self.task_fingerprint, self.protocol.confound == "label_cue"

    @property
    def has_papers_size(self) -> bool:
        """Whether the model is as large as in the paper that this kind of run is from."""
        return not self.architecture.fingerprint and not self.model_options.model_dump(exclude_defaults=True)

    @property
    def has_own_parts(self) -> bool:
        """Whether the model or the optimizer is the user's."""
        return bool(self.architecture.fingerprint or self.method.fingerprint)

    @property
    def steps_run_own_code(self) -> bool:
        return self.has_own_parts or self.protocol.metrics is not None

    @property
    def has_own_code(self) -> bool:
        return self.steps_run_own_code or bool(self.task_fingerprint)

    @property
    def stack_key(self) -> Hashable:
        """Runs with equal keys can share a stack."""
        if self.has_own_parts or not self.architecture.has_fast_path or self.protocol.answers != "blanks":
            return self
        shared = tuple(item for item in self.protocol if item[0] not in ("seed", "max_grad_norm"))
        updates = self.method.updater.stack_key(self.method_options)
        return self.task_key, self.architecture, self.model_options, shared, updates

    def build_model(self) -> nn.Module:
        """The model with this run's initial weights, on the CPU."""
        source = generator(self.protocol.seed, Stream.WEIGHTS)
        kind = [self.protocol.answers] * self.has_lengths
        model: nn.Module = self.architecture.build(self.task, self.model_options, source, *kind)
        if self.architecture.fingerprint:
            remember_task(model, self.task)
        return model

    def until(self, steps: Any) -> "RunSpec":
        return replace(self, protocol=self.protocol.until(steps))

    def why_not_start_of(self, longer: "RunSpec") -> str | None:
        """Why its steps differ from the first ones of the same run with other `steps`, if they do."""
        ours, theirs = self.protocol, longer.protocol
        if ours.decays and ours.steps != theirs.steps:
            return f"its {ours.schedule} schedule was laid out for {ours.steps:,} steps"
        if ours.confound == "length" and ours.train_length != theirs.train_length:
            return "its length confound depends on the curriculum's longest length"
        return self.method.updater.why_not_start_of(self.setup, longer.setup)

    def __str__(self) -> str:
        return (
            f"{self.settings['task']}/{self.architecture.name}/{self.method.name}/seed {self.protocol.seed}"
        )

    def _keyed(self, role: str, options: Options, part: Component, other: Component) -> dict[str, Any]:
        """A name that would be ambiguous gets the role as its prefix."""
        general = dict(self.protocol).keys() - YIELDING
        plain = set(part.setting_names) - {*other.setting_names, *RESERVED_NAMES, *general}
        return {name if name in plain else f"{role}_{name}": value for name, value in options}
