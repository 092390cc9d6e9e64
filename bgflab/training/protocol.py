"""How a run is trained and scored."""

import math
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_serializer, field_validator, model_validator

from bgflab._checks import Options, fold
from bgflab.models.answers import Answers
from bgflab.tasks.confounds import Confound
from bgflab.training.metrics import Metrics
from bgflab.training.per_step import PerStep

_LONGEST = 10**5
_PRECISIONS = {"float32": "float32", "fp32": "float32", "bf16": "bf16", "bfloat16": "bf16"}
_DECAYS = {"cosine": lambda done: (1 + math.cos(math.pi * done)) / 2, "linear": lambda done: 1 - done}


class Protocol(Options):
    """The defaults are the paper's."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    steps: int = Field(default=100_000, ge=1, le=10**8)
    batch_size: int = Field(default=128, ge=1, le=10**6)
    train_length: int = Field(default=40, ge=1, le=_LONGEST)
    """Each step draws one length from `min_length` to this. Under a curriculum, it is the longest of all."""
    test_length: int = Field(default=100, ge=1, le=10**6)
    test_examples: int = Field(default=256, ge=1, le=10**6)
    eval_every: int = Field(default=100, ge=1)
    max_grad_norm: float | None = Field(default=1.0, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)
    length_seed: int = Field(default=0, ge=0, lt=2**63)
    confound: Confound | None = None
    confound_rate: float = Field(default=0.0, ge=0, le=1)
    min_length: int = Field(default=1, ge=1)
    length_curriculum: Any = None
    """The `PerStep` that was given as `train_length`."""
    schedule: Any = "constant"
    """A name, or a `PerStep` of factors on the rate."""
    warmup: int = Field(default=0, ge=0)
    accumulate: int = Field(default=1, ge=1, le=10**4)
    answers: Answers = "blanks"
    metrics: Metrics | None = None
    precision: Literal["float32", "bf16"] = "float32"
    """With "bf16", training may round the factors of matrix products. Evaluations never do."""

    @field_validator("precision", mode="before")
    @classmethod
    def _take_any_spelling(cls, value: Any) -> Any:
        name = fold(str(value).removeprefix("torch."))
        return _PRECISIONS.get(name, value)

    @model_validator(mode="before")
    @classmethod
    def _take_a_function_as_the_curriculum(cls, values: dict[str, Any]) -> dict[str, Any]:
        if isinstance(given := values.get("train_length"), PerStep):
            return values | {"train_length": 1, "length_curriculum": given}
        if not isinstance(values.get("length_curriculum"), PerStep | None):
            raise ValueError("for a length curriculum, pass a function of the step as train_length")
        return values

    @field_validator("schedule")
    @classmethod
    def _require_a_known_schedule(cls, value: Any) -> Any:
        if isinstance(value, PerStep):
            return value
        if (name := fold(str(value)).replace("none", "constant")) not in ("constant", *_DECAYS):
            raise ValueError("should be 'constant', 'cosine', 'linear' or a function of the step")
        return name

    @model_validator(mode="after")
    def _require_settings_that_agree(self) -> Self:
        if self.confound_rate and self.confound is None:
            raise ValueError("confound_rate needs a confound, 'label_cue' or 'length'")
        self._settle()
        if self.warmup + self.decays > self.shortest_course:
            raise ValueError(f"warmup ({self.warmup:,}) is too long for {self.shortest_course:,} steps")
        if self.min_length > self.train_length:
            raise ValueError(f"min_length ({self.min_length}) is above train_length ({self.train_length})")
        return self

    def _settle(self) -> None:
        """Works out the values that follow from others."""
        if isinstance(self.schedule, PerStep):
            vars(self)["schedule"] = self.schedule.over(self.steps)
        if self.length_curriculum:
            table = self.length_curriculum.over(self.steps)
            is_wrong = (table.values % 1 > 0) | (table.values < self.min_length) | (table.values > _LONGEST)
            if is_wrong.any():
                found = f"{table.values[is_wrong][0]:g} at step {is_wrong.argmax()}"
                raise ValueError(
                    f"train_length must give whole numbers from min_length ({self.min_length}) to "
                    f"{_LONGEST:,}, got {found}"
                )
            vars(self).update(length_curriculum=table, train_length=int(table.values.max()))

    @field_serializer("schedule", "length_curriculum", "metrics")
    def _as_in_an_id(self, value: Any) -> Any:
        if isinstance(value, Metrics):
            return [[each.name, each.code] for each in value.functions]
        return value.digest if isinstance(value, PerStep) else value

    @property
    def shortest_course(self) -> int:
        """The fewest steps that one optimizer takes."""
        return self.steps

    @property
    def decays(self) -> bool:
        """Whether the rate at a step depends on how many there are in all."""
        return self.schedule in _DECAYS

    @property
    def changes_rate(self) -> bool:
        return bool(self.warmup) or self.schedule != "constant"

    @property
    def examples_per_step(self) -> int:
        return self.batch_size * self.accumulate

    @property
    def lengths(self) -> range:
        return range(self.min_length, self.train_length + 1)

    def lengths_at(self, step: int) -> range:
        if not self.length_curriculum:
            return self.lengths
        return range(self.min_length, int(self.length_curriculum.values[step]) + 1)

    def rate_factor(self, step: int) -> float:
        """`step` counts from 0."""
        warmth = min(1, (step + 1) / self.warmup) if self.warmup else 1
        if isinstance(self.schedule, PerStep):
            return warmth * float(self.schedule.values[step])
        if self.decays and step > self.warmup:
            return _DECAYS[self.schedule]((step - self.warmup) / (self.steps - self.warmup))
        return warmth

    def until(self, steps: Any) -> Self:
        """The same settings, with another number of steps."""
        return self.checked(dict(self) | {"steps": steps}, "training")

    def squeezed(self, steps: int) -> Self:
        """Warm-up, schedule and curriculum all shortened with the steps."""
        tables = {name: value.squeezed(steps) for name, value in self if isinstance(value, PerStep)}
        warmup = self.warmup * steps // self.steps
        return self.checked(dict(self) | tables | {"steps": steps, "warmup": warmup}, "training")


PARTS = ("task", "model", "optimizer")
RATE_SETTINGS = ("schedule", "warmup")
YIELDING = (
    *RATE_SETTINGS,
    "accumulate",
    "min_length",
    "length_curriculum",
    "answers",
    "metrics",
    "precision",
)
"""A user's model or optimizer with an argument of such a name gets the setting in the loop's place."""
_ARGUMENTS = ("device", "progress", "cuda_graphs", "store", "measure", "workers", "scheduler")
RESERVED_NAMES = (*PARTS, *_ARGUMENTS, *(name for name in Protocol.model_fields if name not in YIELDING))
