"""The training loop, for one stack of runs."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from bgflab.tasks import Batch
from bgflab.training.methods.base import Updater
from bgflab.training.result import Run
from bgflab.training.spec import RunSpec
from bgflab.training.stack import Stack


class Probe(ABC):
    """Watches the raw gradients of every step."""

    @abstractmethod
    def observe(self, step: int) -> None: ...

    @abstractmethod
    def table(self, run: int) -> dict[str, list[Any]]:
        """What it found for one run of the stack, as columns."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Trainer(ABC):
    """Trains runs that share a stack key, a step at a time. Only evaluations wait for the device.

    A subclass says where batches come from, and what an evaluation is.
    """

    updater: Updater

    def __init__(self, specs: Sequence[RunSpec], stack: Stack) -> None:
        self.specs, self.stack, self.protocol = specs, stack, specs[0].protocol
        self.probes: dict[str, Probe] = {}
        self.histories: list[list[list[float]]] = [[] for _ in specs]
        self.seconds = 0.0
        self.taken = 0
        """The steps of the present optimizer."""
        self._sums = torch.zeros(2, len(stack.seeds), dtype=torch.float64, device=stack.device)
        """Loss and accuracy since the last evaluation."""
        self._finite_steps = torch.zeros(len(stack.seeds), dtype=torch.int64, device=stack.device)

    def advance(self) -> None:
        """One step, and an evaluation if one is due."""
        start = time.perf_counter()
        self.learn_from(self.next_batch())
        self.seconds += time.perf_counter() - start

    @torch.no_grad()
    def learn_from(self, batch: Batch) -> None:
        with self.stack.stepping():
            self._sums += self.updater.compute_gradients(batch, self.taken)
            for probe in self.probes.values():
                probe.observe(self.taken)
            self.updater.update(batch, self.taken)
        self._finite_steps += self._sums[0] < math.inf
        self.taken += 1
        self._evaluate_if_due()

    @property
    def step(self) -> int:
        return self.taken

    @property
    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def next_batch(self) -> Batch: ...

    @abstractmethod
    def _evaluate_if_due(self) -> None: ...

    @abstractmethod
    def results(self) -> list[Run]: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
