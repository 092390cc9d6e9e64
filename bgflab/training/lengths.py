"""Training on short inputs for a test on long ones."""

import math
import time
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from bgflab.tasks import Batch, Task
from bgflab.tasks.base import MaskedBatch
from bgflab.training.data import TrainingData, moved, sample_per_run
from bgflab.training.methods.factories import asks_for_model
from bgflab.training.randomness import Stream
from bgflab.training.result import CURVES, Run
from bgflab.training.spec import RunSpec
from bgflab.training.stack import stack_of
from bgflab.training.trainer import Evaluation, Trainer

EXAMPLES_PER_TRAINING_LENGTH = 32


class LengthTrainer(Trainer):
    def __init__(self, specs: Sequence[RunSpec], device: torch.device, cuda_graphs: bool = False) -> None:
        first, protocol = specs[0], specs[0].protocol
        self.task, self.seeds = first.training_task, [spec.protocol.seed for spec in specs]
        models = [spec.build_model().to(device) for spec in specs]
        as_module = asks_for_model(first.setup)
        super().__init__(specs, stack_of(models, self.seeds, self.task, cuda_graphs, as_module))
        self.updater = first.method.updater(self.stack, [spec.setup for spec in specs])
        self.data = TrainingData(
            self.task, self.seeds, protocol.examples_per_step, protocol.lengths, protocol.length_seed, device
        )
        self._test = self._examples(first.task, protocol.test_examples, protocol.test_length)
        self.diverged_at: list[int | None] = [None] * len(specs)
        self._work = [[0, 0] for _ in specs]
        self._columns = [*CURVES, *(protocol.metrics.names if protocol.metrics else ())]
        self._evaluated_at = 0
        self._unscored = torch.zeros_like(self._finite_steps)
        """Steps since the last evaluation at which a task's mask left no position."""
        if protocol.metrics:
            self._metrics(0, self.stack.copies()[0].eval())  # A faulty one should fail before training.

    @property
    def is_done(self) -> bool:
        return self.step >= self.protocol.steps or None not in self.diverged_at

    def next_batch(self) -> Batch:
        return self.data.batch(self.step, self.protocol.lengths_at(self.step))

    @torch.no_grad()
    def results(self) -> list[Run]:
        if self.step > self._evaluated_at:
            start = time.perf_counter()
            self._evaluate()
            self.seconds += time.perf_counter() - start
        with self.updater.final_weights():
            batches = (
                self._examples(self.task, EXAMPLES_PER_TRAINING_LENGTH, n) for n in self.protocol.lengths
            )
            accuracies = torch.stack([self.stack.score(batch)[1] for batch in batches])
            models = self.stack.copies()
        return [
            Run(
                settings=spec.settings,
                history=pd.DataFrame(history, columns=self._columns, dtype=float).astype({"step": int}),
                model=model.eval(),
                final_train_accuracy=accuracy if diverged_at is None else math.nan,
                diverged_at=diverged_at,
                gradient_evaluations=evaluations,
                gradient_examples=examples,
                wall_time=self.seconds / len(self.specs),
                stopped_at=None if diverged_at or self.step >= self.protocol.steps else self.step,
            )
            for spec, history, model, accuracy, diverged_at, (evaluations, examples) in zip(
                self.specs,
                self.histories,
                models,
                accuracies.nanmean(dim=0).tolist(),
                self.diverged_at,
                self._work,
                strict=True,
            )
        ]

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "histories": self.histories,
            "diverged_at": self.diverged_at,
            "work": self._work,
            "sums": self._sums,
            "finite_steps": self._finite_steps,
            "unscored": self._unscored,
            "stack": self.stack.state_dict(),
            "updater": self.updater.state_dict(),
            "probes": {name: probe.state_dict() for name, probe in self.probes.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._go_to(state["step"])
        self.seconds, self._work = state["seconds"], state["work"]
        self.histories, self.diverged_at = state["histories"], state["diverged_at"]
        self._sums.copy_(state["sums"])
        self._finite_steps.copy_(state["finite_steps"])
        self._unscored[:] = state.get("unscored", 0)  # Earlier checkpoints have none.
        self.stack.load_state_dict(state["stack"])
        self.updater.load_state_dict(state["updater"])
        for name, probe in self.probes.items():
            probe.load_state_dict(state["probes"][name])

    def state_of(self, run: int) -> dict[str, Any] | None:
        if self.diverged_at[run] or self._evaluated_at % self.protocol.eval_every:
            return None
        return {
            "step": self.step,
            "seconds": self.seconds / len(self.specs),
            "history": self.histories[run],
            "work": self._work[run],
            "tallies": [each[..., run] for each in (self._sums, self._finite_steps, self._unscored)],
            "stack": self.stack.state_of(run),
            "updater": self.updater.state_of(run),
        }

    def load_states(self, states: Sequence[dict[str, Any]]) -> None:
        self._go_to(states[0]["step"])
        self.seconds = sum(state["seconds"] for state in states)
        self.stack.load_states([state["stack"] for state in states])
        for run, state in enumerate(states):
            self.histories[run], self._work[run] = state["history"], state["work"]
            tallies = (self._sums, self._finite_steps, self._unscored)
            for own, saved in zip(tallies, state["tallies"], strict=True):
                own[..., run].copy_(saved)
            self.updater.load_state_of(run, state["updater"])

    def _go_to(self, step: int) -> None:
        self.taken, self._evaluated_at = step, step - step % self.protocol.eval_every

    def _examples(self, task: Task, count: int, length: int) -> Batch:
        return moved(sample_per_run(task, count, length, self.seeds, Stream.EVALUATION), self.stack.device)

    def _tally_scores(self, scores: torch.Tensor, batch: Batch) -> None:
        if isinstance(batch, MaskedBatch):
            is_scored = batch.mask.any(dim=(1, 2))
            scores = scores.where(is_scored, 0)
            self._unscored += ~is_scored
        self._sums += scores

    def _evaluate_if_due(self) -> None:
        # `results` evaluates any other last step, which a longer run would not.
        if self.step % self.protocol.eval_every == 0:
            self._evaluate()

    def _evaluate(self) -> None:
        self.updater.end_interval()
        with self.updater.final_weights():
            test_accuracy = self.stack.score(self._test)[1].tolist()
            needs_models = self.protocol.metrics or self.evaluations is not None
            models = [model.eval() for model in self.stack.copies()] if needs_models else []
        loss, accuracy = (self._sums / (self.step - self._evaluated_at - self._unscored)).tolist()
        has_finite_weights = self.stack.weights.isfinite().all(dim=1).tolist()
        for run, finite_steps in enumerate(self._finite_steps.tolist()):
            # Ctrl-C may have cut an evaluation short after some runs.
            is_recorded = any(row[0] == self.step for row in self.histories[run][-1:])
            if is_recorded or self.diverged_at[run] is not None:
                continue
            self._work[run] = [self.stack.gradient_evaluations, self.stack.gradient_examples]
            if finite_steps < self.step or not has_finite_weights[run]:
                self.diverged_at[run] = min(finite_steps + 1, self.step)
                continue
            row = [self.step, loss[run], accuracy[run], test_accuracy[run]]
            self.histories[run].append(row)
            if self.protocol.metrics:
                # If one raises, the run so far still has a whole row.
                row += [math.nan] * len(self.protocol.metrics.names)
                row[len(CURVES) :] = self._metrics(run, models[run])
            if self.evaluations is not None:
                self.evaluations.append(
                    Evaluation(run, dict(zip(self._columns, row, strict=True)), models[run])
                )
        self._evaluated_at = self.step
        self._sums.zero_()
        self._unscored.zero_()

    def _metrics(self, run: int, model: torch.nn.Module) -> list[float]:
        assert self.protocol.metrics
        batch = self._test.like(part[run : run + 1] for part in self._test)
        return self.protocol.metrics.of(model, self.specs[run].task, batch, self.seeds[run])
