"""One Sudoku model as a stack, with synaptic intelligence added to its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from bgflab.optim import _synaptic
from bgflab.sudoku.compiled import compiled_sudoku
from bgflab.sudoku.model import SudokuTransformer
from bgflab.sudoku.spec import Curriculum
from bgflab.tasks import Batch
from bgflab.training._graphs import Graphed
from bgflab.training.randomness import Stream, generator
from bgflab.training.scoring import predicted_in_parts
from bgflab.training.stack import Stack


class SudokuStack(Stack):
    def __init__(
        self, model: SudokuTransformer, protocol: Curriculum, cuda_graphs: bool, as_module: bool
    ) -> None:
        super().__init__([model], [protocol.seed])
        self.model, self._protocol = model, protocol
        self.as_module = as_module
        self._compiled = None if as_module else compiled_sudoku(model)
        self.uses_kernels = self._compiled is not None
        self.best_words = (self._compiled or model).best_words
        self._leaves = list(model.parameters())
        self.uses_graphs = cuda_graphs and not as_module
        self._graphed = Graphed(self._pass, [self.gradients]) if self.uses_graphs else None
        self._synapses = _synaptic.new_state(self.weights) if protocol.synaptic_strength else None
        # Reused, since fresh memory of this size costs more than the arithmetic on it.
        self._task_gradients, self._penalty, self._before = (torch.empty_like(self.weights) for _ in range(3))
        self._passes_before = 0
        self.steps_before = 0
        """Those of earlier phases, so that each phase gets new position labels."""

    @property
    def _follows_path(self) -> bool:
        """Not in the last phase, whose importances nothing would use."""
        return bool(self._synapses) and self.steps_before < sum(self._protocol.phase_steps[:-1])

    def _backward(self, batch: Batch, step: int, repeat: int) -> Tensor:
        (inputs,) = batch.inputs
        source = generator(self.seeds[0], Stream.DROPOUT, self.steps_before + step, repeat)
        labels, padding = self.model.draw_labels(inputs, source), self.model.draw_padding(inputs, source)
        if self._compiled:
            scores, gradients = self._compiled.gradients(
                inputs, labels, self._leaves, self.may_round, padding
            )
            self.layout.fill_(self.gradients, gradients)
        else:
            scores = (self._graphed or self._pass)(*batch, labels, padding)
        if self._protocol.text_loss == "sum":
            self.gradients *= batch.targets.shape[2]
        if self._follows_path:
            is_first_pass = self.gradient_evaluations == self._passes_before + 1
            (self._task_gradients.copy_ if is_first_pass else self._task_gradients.add_)(self.gradients)
        # No weight has any importance in the first phase.
        if self._synapses and self.steps_before:
            strength = self._protocol.synaptic_strength
            self.gradients += _synaptic.penalty_gradient(
                self._synapses, self.weights, strength, self._penalty
            )
        return scores.float()

    @torch.enable_grad()
    def _pass(self, inputs: Tensor, targets: Tensor, mask: Tensor, labels: Tensor, padding: Tensor) -> Tensor:
        with self._rounding():
            logits = self.model.logits(inputs[0], labels, padding)[None]
        return self._store_gradients(logits, Batch(inputs, targets, mask), self._leaves)

    def score(self, batch: Batch) -> Tensor:
        def logits(part: Batch) -> Tensor:
            labels = self.model.draw_labels(part.inputs[0], generator(self.seeds[0], Stream.EVALUATION))
            return self.model.forward(part.inputs[0], labels)[None]

        return predicted_in_parts(logits, batch, 1024 * batch.inputs.shape[2]).scores(batch)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Around one step. Where a method takes several gradients, the path integral uses their mean."""
        if not (self._synapses and self._follows_path):
            yield
            return
        self._passes_before = self.gradient_evaluations
        self._before.copy_(self.weights)
        yield
        if (passes := self.gradient_evaluations - self._passes_before) > 1:
            self._task_gradients /= passes
        change = torch.sub(self.weights, self._before, out=self._before)
        _synaptic.follow_path(self._synapses, self._task_gradients, change)

    def end_phase(self) -> None:
        if self._synapses:
            _synaptic.consolidate(self._synapses, self.weights, self._protocol.synaptic_damping)

    def state_dict(self) -> dict[str, Any]:
        """A copy, which the branches start from."""
        synapses = {name: each.clone() for name, each in (self._synapses or {}).items()}
        return super().state_dict() | {"weights": self.weights.clone(), "synapses": synapses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, each in (self._synapses or {}).items():
            each.copy_(state["synapses"][name])
