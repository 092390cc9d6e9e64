"""Accuracy against input length."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator
from torch import nn

from bgflab.runs.measurement import Measurement, Table
from bgflab.training.evaluation import evaluate
from bgflab.training.spec import RunSpec


class AccuracyByLength(Measurement):
    name: ClassVar[str] = "accuracy_by_length"
    lengths: tuple[Annotated[int, Field(ge=1, le=10**6)], ...] = Field(
        default=(1, 2, 5, 10, 20, 30, 40, 41, 45, 50, 60, 80, 100, 150, 200), min_length=1
    )
    examples: int = Field(default=256, ge=1, le=10**6)

    @field_validator("lengths", mode="before")
    @classmethod
    def _accept_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, int) else value

    def take(self, model: nn.Module, spec: RunSpec) -> Table:
        table = evaluate(model, self.lengths, task=spec.task, examples=self.examples, seed=spec.protocol.seed)
        return {name: table[name].tolist() for name in table.columns}
