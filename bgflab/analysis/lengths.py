"""Accuracy against input length."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator
from torch import nn

from bgflab._checks import InputError
from bgflab.models.transformer import Transformer
from bgflab.runs.measurement import Measurement, Table
from bgflab.training.evaluation import evaluate
from bgflab.training.spec import RunSpec

_MOST_TOKENS = 10**8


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

    def check(self, spec: RunSpec) -> None:
        if self.examples * max(self.lengths) > _MOST_TOKENS:
            size = f"{self.examples:,} examples of length {max(self.lengths):,}"
            raise InputError(f"{size} are over the limit of {_MOST_TOKENS:,} tokens")

    def take(self, model: nn.Module, spec: RunSpec) -> Table:
        table = evaluate(model, self.lengths, task=spec.task, examples=self.examples, seed=spec.protocol.seed)
        return {name: table[name].tolist() for name in table.columns}


_ALWAYS = (10, 20, 30, 40, 41, 50, 60, 80, 100)
_IF_ABOVE_CHANCE = (150, 200, 300, 500, 700, 1000)
_WHILE_SOLVED = (2000, 5000, 10_000)
_ENOUGH_ANSWERS, _FEWEST_EXAMPLES = 4096, 16


class ExtremeLength(Measurement):
    """Accuracy up to length 100, then to 1,000 if clearly above chance, then to 10,000 while it holds."""

    name: ClassVar[str] = "extreme_length"
    examples: int = Field(default=256, ge=1, le=10**6)
    margin: float = Field(default=0.1, ge=0, le=1)
    """How far above chance a model must be at length 100."""
    solved: float = Field(default=0.9, ge=0, le=1)

    def take(self, model: nn.Module, spec: RunSpec) -> Table:
        rows = [self._row(model, spec, length) for length in _ALWAYS]
        if rows[-1]["accuracy"] >= spec.task.chance + self.margin:
            rows += [self._row(model, spec, length) for length in _IF_ABOVE_CHANCE]
            for length in _WHILE_SOLVED:
                if rows[-1]["accuracy"] < self.solved:
                    break
                rows.append(self._row(model, spec, length))
        return {name: [row[name] for row in rows] for name in rows[0]}

    def _row(self, model: nn.Module, spec: RunSpec, length: int) -> dict[str, Any]:
        # Long answers need few examples, and attention at the longest lengths affords few.
        wanted = _ENOUGH_ANSWERS // spec.task.output_length(length)
        if isinstance(model, Transformer) and length in _WHILE_SOLVED:
            wanted = 0
        examples = min(self.examples, max(_FEWEST_EXAMPLES, wanted))
        table = evaluate(model, length, task=spec.task, examples=examples, seed=spec.protocol.seed)
        return {"length": length, "examples": examples, "accuracy": float(table["accuracy"].iloc[0])}
