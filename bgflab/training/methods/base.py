"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from bgflab.tasks import Batch
from bgflab.training.data import sample_per_run
from bgflab.training.randomness import Stream
from bgflab.training.stack import Stack

if TYPE_CHECKING:
    from bgflab.training.spec import RunSpec


class Updater(ABC):
    """Takes the steps of one stack. Settings that differ between its runs are columns (runs, 1)."""

    def __init__(self, stack: Stack, specs: Sequence["RunSpec"]) -> None:
        self.stack, self.specs = stack, specs
        self.options: list[Any] = [spec.method_options for spec in specs]
        self._norm_limit = self.column([spec.protocol.max_grad_norm or torch.inf for spec in specs])

    @classmethod
    def stack_key(cls, spec: "RunSpec") -> Hashable:
        """What the runs of one stack must share, as far as the method goes."""
        return cls

    @classmethod
    def check(cls, spec: "RunSpec") -> None:
        """Refuse settings that do not go together with the rest of the run's."""

    @classmethod
    def weight_copies(cls, spec: "RunSpec") -> int:
        """Memory in units of the weights, for refusing a run that cannot fit."""
        return 8

    def compute_gradients(self, batch: Batch, step: int) -> Tensor:
        """Fill the stack's gradients; `step` counts from 0. Returns the loss and accuracy (2, runs)."""
        return self.stack.backward(batch, step)

    @abstractmethod
    def update(self, batch: Batch, step: int) -> None:
        """Change the weights by the stack's gradients."""

    def end_interval(self) -> None:
        """Called before each evaluation."""

    def final_weights(self) -> AbstractContextManager[None]:
        """Inside, the stack holds the weights that the method would hand back if it stopped now."""
        return nullcontext()

    def refit_statistics(self) -> None:
        """To the weights that the stack holds now, on one batch of each training length."""
        spec, stack = self.specs[0], self.stack
        if stack.statistics():
            task, size = spec.training_task, spec.protocol.batch_size
            lengths = range(1, spec.protocol.train_length + 1)
            drawn = (sample_per_run(task, size, n, stack.seeds, Stream.VALIDATION, 1) for n in lengths)
            stack.refit_statistics(drawn)

    def live_objects(self) -> list[Any]:
        """A user's objects, which may hold state that `state_dict` misses."""
        return []

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def column(self, values: Sequence[float], dtype: torch.dtype | None = None) -> Tensor:
        weights = self.stack.weights
        return torch.tensor(values, dtype=torch.float64).to(weights.device, dtype or weights.dtype)[:, None]

    def clip_gradients(self) -> None:
        gradients = self.stack.gradients
        gradients.mul_(
            (self._norm_limit / torch.linalg.vector_norm(gradients, dim=1, keepdim=True)).clamp_(max=1)
        )
