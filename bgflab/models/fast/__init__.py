"""Fast paths: the readable models' functions, computed for a stack of runs at once.

Every weight has a leading axis with one row per run. Tests hold each path equal to its readable model.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]


class FastPath(ABC):
    few_kernels = False
    """Spend memory on launching fewer kernels, as a path always does on a GPU."""

    @abstractmethod
    def logits(self, weights: Weights, inputs: Tensor, noise: Sequence[Tensor] = ()) -> Tensor:
        """Logits (runs, B, m, classes) for tokens (runs, B, n). Without `noise`, as in `eval()` mode.

        Scratch memory is reused, so a result's backward pass must come before the next call.
        """

    def draw_noise(self, generators: Iterable[torch.Generator], inputs: Tensor) -> list[Tensor]:
        """The random part of one training pass, from each run's own generator."""
        return []

    @abstractmethod
    def floats_per_example(self, input_length: int, training: bool) -> int:
        """A rough upper bound on the working memory of one example of one run."""

    @abstractmethod
    def multiplications_per_example(self, input_length: int) -> int:
        """Multiply-adds in the matrix products that one example's forward pass cannot avoid."""
