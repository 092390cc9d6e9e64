"""Training on short inputs for a test on long ones."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from bgflab.tasks import Batch, Task
from bgflab.training.data import TrainingData, moved, sample_per_run
from bgflab.training.randomness import Stream
from bgflab.training.result import CURVES, Run
from bgflab.training.spec import RunSpec
from bgflab.training.stack import stack_of
from bgflab.training.trainer import Trainer

EXAMPLES_PER_TRAINING_LENGTH = 32


class LengthTrainer(Trainer):
    def __init__(self, specs: Sequence[RunSpec], device: torch.device, cuda_graphs: bool = False) -> None:
        self.task, self.seeds = specs[0].training_task, [spec.protocol.seed for spec in specs]
        models = [spec.build_model().to(device) for spec in specs]
        super().__init__(specs, stack_of(models, self.seeds, self.task.output_size, cuda_graphs))
        self.updater = specs[0].method.updater(self.stack, [spec.setup for spec in specs])
        self.lengths = range(1, self.protocol.train_length + 1)
        self.data = TrainingData(
            self.task, self.seeds, self.protocol.batch_size, self.lengths, self.protocol.length_seed, device
        )
        self._test = self._examples(specs[0].task, self.protocol.test_examples, self.protocol.test_length)
        self.diverged_at: list[int | None] = [None] * len(specs)
        self._work = [[0, 0] for _ in specs]

    @property
    def is_done(self) -> bool:
        return self.step >= self.protocol.steps or None not in self.diverged_at

    def next_batch(self) -> Batch:
        return self.data.batch(self.step)

    @torch.no_grad()
    def results(self) -> list[Run]:
        with self.updater.final_weights():
            batches = (
                self._examples(self.task, EXAMPLES_PER_TRAINING_LENGTH, length) for length in self.lengths
            )
            train_accuracy = (
                torch.stack([self.stack.score(batch)[1] for batch in batches]).mean(dim=0).tolist()
            )
            models = self.stack.copies()
        return [
            Run(
                settings=spec.settings,
                history=pd.DataFrame(history, columns=list(CURVES), dtype=float).astype({"step": int}),
                model=model.eval(),
                final_train_accuracy=accuracy if diverged_at is None else math.nan,
                diverged_at=diverged_at,
                gradient_evaluations=evaluations,
                gradient_examples=examples,
                wall_time=self.seconds / len(self.specs),
            )
            for spec, history, model, accuracy, diverged_at, (evaluations, examples) in zip(
                self.specs, self.histories, models, train_accuracy, self.diverged_at, self._work, strict=True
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
            "stack": self.stack.state_dict(),
            "updater": self.updater.state_dict(),
            "probes": {name: probe.state_dict() for name, probe in self.probes.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.taken, self.seconds, self._work = state["step"], state["seconds"], state["work"]
        self.histories, self.diverged_at = state["histories"], state["diverged_at"]
        self._sums.copy_(state["sums"])
        self._finite_steps.copy_(state["finite_steps"])
        self.stack.load_state_dict(state["stack"])
        self.updater.load_state_dict(state["updater"])
        for name, probe in self.probes.items():
            probe.load_state_dict(state["probes"][name])

    def _examples(self, task: Task, count: int, length: int) -> Batch:
        return moved(sample_per_run(task, count, length, self.seeds, Stream.EVALUATION), self.stack.device)

    def _evaluate_if_due(self) -> None:
        if self.step % self.protocol.eval_every and self.step != self.protocol.steps:
            return
        self.updater.end_interval()
        with self.updater.final_weights():
            test_accuracy = self.stack.score(self._test)[1].tolist()
        interval = (self.step - 1) % self.protocol.eval_every + 1
        loss, accuracy = (self._sums / interval).tolist()
        has_finite_weights = self.stack.weights.isfinite().all(dim=1).tolist()
        for run, finite_steps in enumerate(self._finite_steps.tolist()):
            if self.diverged_at[run] is not None:
                continue
            self._work[run] = [self.stack.gradient_evaluations, self.stack.gradient_examples]
            if finite_steps == self.step and has_finite_weights[run]:
                self.histories[run].append([self.step, loss[run], accuracy[run], test_accuracy[run]])
            else:
                self.diverged_at[run] = min(finite_steps + 1, self.step)
        self._sums.zero_()
