"""How far an optimizer moves the weights."""

from typing import Any, ClassVar

import torch
from pydantic import Field

from bgflab.runs.measurement import Measurement, Table
from bgflab.training.stack import Stack
from bgflab.training.trainer import Probe, Trainer


class UpdateSize(Measurement):
    """Per segment of training, the mean norm of an update, and the norm of the mean update."""

    name: ClassVar[str] = "update_size"
    watches_training: ClassVar[bool] = True
    segment: int = Field(default=500, ge=1)

    def probe(self, trainer: Trainer) -> Probe:
        return _Odometer(self.segment, trainer.stack)


class _Odometer(Probe):
    """A step's gradients come before its update, so each update is seen one step later."""

    def __init__(self, segment: int, stack: Stack) -> None:
        self._segment, self._weights = segment, stack.weights
        self._previous, self._start = self._weights.clone(), self._weights.clone()
        self._path = self._weights.new_zeros(len(self._weights), dtype=torch.float64)
        self._steps = 0
        self._rows: list[dict[str, Any]] = []

    def observe(self, step: int) -> None:
        if step and step % self._segment == 0:
            self._rows.append(self._open_segment())
            self._start.copy_(self._weights)
            self._path.zero_()
        else:
            self._path += self._distance_from(self._previous)
        self._previous.copy_(self._weights)
        self._steps = step + 1

    def _distance_from(self, earlier: torch.Tensor) -> torch.Tensor:
        return torch.linalg.vector_norm(self._weights - earlier, dim=1)

    def _open_segment(self) -> dict[str, Any]:
        count = (self._steps - 1) % self._segment + 1
        return {
            "step": [self._steps] * len(self._weights),
            "size": ((self._path + self._distance_from(self._previous)) / count).tolist(),
            "drift": (self._distance_from(self._start) / count).tolist(),
        }

    def table(self, run: int) -> Table:
        rows = [*self._rows, self._open_segment()]
        return {name: [row[name][run] for row in rows] for name in rows[0]}

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": [self._previous, self._start, self._path],
            "steps": self._steps,
            "rows": self._rows,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own, saved in zip((self._previous, self._start, self._path), state["tensors"], strict=True):
            own.copy_(saved)
        self._steps, self._rows = state["steps"], state["rows"]
