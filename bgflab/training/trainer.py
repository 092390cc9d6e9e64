"""The training loop, for one stack of runs."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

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


class Evaluation(NamedTuple):
    run: int
    row: dict[str, Any]
    model: nn.Module
    """A copy."""


class Trainer(ABC):
    """Trains runs that share a stack key, a step at a time. Only evaluations wait for the device.

    A subclass says where batches come from, and what an evaluation is.
    """

    updater: Updater

    def __init__(self, specs: Sequence[RunSpec], stack: Stack) -> None:
        self.specs, self.stack, self.protocol = specs, stack, specs[0].protocol
        stack.examples_per_pass = self.protocol.batch_size if self.protocol.accumulate > 1 else None
        stack.may_round = self.protocol.precision == "bf16"
        self.probes: dict[str, Probe] = {}
        self.histories: list[list[list[float]]] = [[] for _ in specs]
        self.evaluations: list[Evaluation] | None = None
        """If it is a list, each evaluation is added, for whoever steps this trainer to take out."""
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
            self._tally_scores(self.updater.compute_gradients(batch, self.taken), batch)
            for probe in self.probes.values():
                probe.observe(self.taken)
            self.updater.update(batch, self.taken)
        self._finite_steps += self._sums[0] < math.inf
        self.taken += 1
        self._evaluate_if_due()

    def _tally_scores(self, scores: torch.Tensor, batch: Batch) -> None:
        self._sums += scores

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
    def results(self) -> list[Run]:
        """As if training ended here. Between evaluations that takes one more, so save any state first."""

    @abstractmethod
    def state_of(self, run: int) -> dict[str, Any] | None:
        """What one run needs to go on in another stack, or with other `steps`. None if it cannot."""

    @abstractmethod
    def load_states(self, states: Sequence[dict[str, Any]]) -> None:
        """One from `state_of` for each run, all of the same step."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...
