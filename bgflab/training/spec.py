"""The validated, frozen description of one run."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import Field, model_validator
from torch import nn

from bgflab._checks import Component, Options
from bgflab.models.base import padded_length
from bgflab.models.positions import require_positions
from bgflab.models.registry import Architecture
from bgflab.models.transformer import PositionOptions
from bgflab.tasks import Task
from bgflab.tasks.composition import Composition
from bgflab.tasks.confounds import Confound, LabelCue, planted
from bgflab.training.methods import Method
from bgflab.training.own_tasks import label_of, remember_task
from bgflab.training.randomness import Stream, generator


class Protocol(Options):
    """How a run is trained and scored. The defaults are the paper's."""

    steps: int = Field(default=100_000, ge=1, le=10**8)
    batch_size: int = Field(default=128, ge=1, le=10**6)
    train_length: int = Field(default=40, ge=1, le=10**5)
    """Each step draws one length from 1 to this."""
    test_length: int = Field(default=100, ge=1, le=10**6)
    test_examples: int = Field(default=256, ge=1, le=10**6)
    eval_every: int = Field(default=100, ge=1)
    max_grad_norm: float | None = Field(default=1.0, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)
    length_seed: int = Field(default=0, ge=0, lt=2**63)
    confound: Confound | None = None
    confound_rate: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _require_a_confound_for_a_rate(self) -> Self:
        if self.confound_rate and self.confound is None:
            raise ValueError("confound_rate needs a confound, 'label_cue' or 'length'")
        return self


_ARGUMENTS = ("device", "progress", "cuda_graphs", "store", "measure", "workers", "scheduler")
RESERVED_NAMES = ("task", "model", "optimizer", *_ARGUMENTS, *Protocol.model_fields)


@dataclass(frozen=True)
class RunSpec:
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

    def __post_init__(self) -> None:
        _ = self.training_task  # Refuses a confound that does not fit the task.
        if isinstance(options := self.model_options, PositionOptions) and options.position_range:
            longest = max(self.protocol.train_length, self.protocol.test_length)
            require_positions(
                padded_length(self.task, options.computation_steps, longest), options.position_range
            )

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, defaults included, as `train` takes them."""
        return {
            "task": label_of(self.plain_task) if self.task_fingerprint else self.task.name,
            "model": self.architecture.name,
            **self.model_settings,
            "optimizer": self.method.name,
            **self._keyed("optimizer", self.method_options, self.method, self.architecture),
            **dict(self.protocol),
        }

    @property
    def model_settings(self) -> dict[str, Any]:
        return self._keyed("model", self.model_options, self.architecture, self.method)

    @property
    def score_names(self) -> tuple[str, str]:
        """What training accuracy and test accuracy are of."""
        protocol = self.protocol
        return (
            f"accuracy at lengths 1 to {protocol.train_length}",
            f"accuracy at length {protocol.test_length}",
        )

    @property
    def task_key(self) -> tuple[str, str, bool]:
        """Stands for `task`, which as a user's own may not be hashable."""
        return self.plain_task.name, self.task_fingerprint, self.protocol.confound == "label_cue"

    @property
    def has_own_parts(self) -> bool:
        """Whether the model or the optimizer is the user's."""
        return bool(self.architecture.fingerprint or self.method.fingerprint)

    @property
    def has_own_code(self) -> bool:
        return self.has_own_parts or bool(self.task_fingerprint)

    @property
    def stack_key(self) -> Hashable:
        """Runs with equal keys can share a stack."""
        if self.has_own_parts or not self.architecture.has_fast_path:
            return self
        shared = tuple(item for item in self.protocol if item[0] not in ("seed", "max_grad_norm"))
        updates = self.method.updater.stack_key(self)
        return self.task_key, self.architecture, self.model_options, shared, updates

    def build_model(self) -> nn.Module:
        """The model with this run's initial weights, on the CPU."""
        source = generator(self.protocol.seed, Stream.WEIGHTS)
        model: nn.Module = self.architecture.build(self.task, self.model_options, source)
        if self.architecture.fingerprint:
            remember_task(model, self.task)
        return model

    def __str__(self) -> str:
        return (
            f"{self.settings['task']}/{self.architecture.name}/{self.method.name}/seed {self.protocol.seed}"
        )

    def _keyed(self, role: str, options: Options, part: Component, other: Component) -> dict[str, Any]:
        """A name that would be ambiguous gets the role as its prefix."""
        plain = set(part.setting_names) - {*other.setting_names, *RESERVED_NAMES, *dict(self.protocol)}
        return {name if name in plain else f"{role}_{name}": value for name, value in options}
