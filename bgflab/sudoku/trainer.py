"""The three phases. Runs that differ only in what they hold out share the first two."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch

from bgflab.models.as_built import remove_hooks
from bgflab.sudoku.exams import SCORES, Exams
from bgflab.sudoku.language import SKILLS
from bgflab.sudoku.model import SudokuTransformer
from bgflab.sudoku.spec import Curriculum, CurriculumSpec
from bgflab.sudoku.stack import SudokuStack
from bgflab.tasks import Batch
from bgflab.training.data import moved, sample_per_run
from bgflab.training.methods.factories import asks_for_model
from bgflab.training.randomness import Stream
from bgflab.training.result import CURVES, Run
from bgflab.training.trainer import Evaluation, Trainer

_COLUMNS = list(dict.fromkeys([*CURVES, *SCORES]))
_LAST_PHASE = len(SKILLS) - 1
# Batches are drawn together for this many steps. Stored results depend on it.
BLOCK_STEPS = 100


class CurriculumTrainer(Trainer):
    """It goes through stages: two shared phases, then the last once per run."""

    specs: Sequence[CurriculumSpec]
    protocol: Curriculum
    stack: SudokuStack

    def __init__(
        self, specs: Sequence[CurriculumSpec], device: torch.device, cuda_graphs: bool = False
    ) -> None:
        model = specs[0].build_model().to(device)
        assert isinstance(model, SudokuTransformer)
        as_module = asks_for_model(specs[0].setup)
        super().__init__(specs, SudokuStack(model, specs[0].protocol, cuda_graphs, as_module))
        self._ends: list[dict[str, Any]] = []
        """For each finished run."""
        self._fork: dict[str, Any] | None = None
        self._begin(0)

    @property
    def is_done(self) -> bool:
        return len(self._ends) == len(self.specs)

    @property
    def step(self) -> int:
        """Averaged over the runs."""
        if self._phase < _LAST_PHASE:
            return self.stack.steps_before + self.taken
        in_last_phase = len(self._ends) * self.protocol.hidden_single_steps + self.taken
        return self.stack.steps_before + in_last_phase // len(self.specs)

    def _begin(self, phase: int) -> None:
        """Each phase has a new optimizer, which sets any hooks anew."""
        remove_hooks(self.stack.model)
        self._phase, self.taken, self._evaluated_at = phase, 0, 0
        self._spec = self.specs[min(len(self._ends), len(self.specs) - 1)]
        self.stack.steps_before = sum(self.protocol.phase_steps[:phase])
        self.updater = self._spec.method.updater(self.stack, [self._spec.for_optimizer(phase).setup])
        self._exams = Exams(self._spec, self.stack)
        self._block: tuple[int, Batch] | None = None

    def next_batch(self) -> Batch:
        (block, offset), size = divmod(self.taken, BLOCK_STEPS), self.protocol.examples_per_step
        if self._block is None or self._block[0] != block:
            task, seeds = self._spec.task_of_phase(self._phase), self.stack.seeds
            drawn = sample_per_run(task, BLOCK_STEPS * size, 1, seeds, Stream.DATA, self._phase, block)
            self._block = block, moved(drawn, self.stack.device)
        return Batch(*(part[:, offset * size : (offset + 1) * size] for part in self._block[1]))

    def _evaluate_if_due(self) -> None:
        if self.protocol.is_evaluated(self._phase, self.taken):
            diverged_at = self._evaluate()
            if diverged_at or self.taken == self.protocol.phase_steps[self._phase]:
                self._end_stage(diverged_at)

    def _evaluate(self) -> int | None:
        """The step at which training diverged, if it has."""
        row, diverged_at = self._row()
        self._sums.zero_()
        self._finite_steps.zero_()
        self._evaluated_at = self.taken
        for run in () if diverged_at else self._present_runs():
            self.histories[run].append(row)
            if self.evaluations is not None:
                with self.updater.final_weights():
                    model = self.stack.copies()[0].eval()
                self.evaluations.append(Evaluation(run, dict(zip(_COLUMNS, row, strict=True)), model))
        return diverged_at

    def _present_runs(self) -> Sequence[int]:
        return range(len(self.specs)) if self._phase < _LAST_PHASE else [len(self._ends)]

    def _row(self) -> tuple[list[float], int | None]:
        """The history's next row, or else the step at which training diverged."""
        (loss, accuracy, finite), interval = self._tally().tolist(), self.taken - self._evaluated_at
        step = self.stack.steps_before + self.taken
        if finite < interval or not self.stack.weights.isfinite().all():
            return [], min(step - interval + int(finite) + 1, step)
        with self.updater.final_weights():
            scores = self._exams.scores(self._phase)
        row = {"step": step, "train_loss": loss / interval, "train_accuracy": accuracy / interval} | scores
        return [row.get(name, math.nan) for name in _COLUMNS], None

    def _tally(self) -> torch.Tensor:
        """Since the last evaluation: loss, accuracy, and the steps until the loss stopped being finite."""
        return torch.cat([self._sums[:, 0], self._finite_steps])

    def _end_stage(self, diverged_at: int | None) -> None:
        if self._phase < _LAST_PHASE and not diverged_at:
            self.stack.end_phase()
            self._fork = self.stack.state_dict()
            self._begin(self._phase + 1)
            return
        self._ends += [self._end(diverged_at)] * len(self._present_runs())
        self.taken = 0
        if not self.is_done:
            assert self._fork
            self.stack.load_state_dict(self._fork)
            self._begin(_LAST_PHASE)

    def _end(self, diverged_at: int | None) -> dict[str, Any]:
        with self.updater.final_weights():
            return {
                "weights": self.stack.weights[0].clone(),
                "final_train_accuracy": math.nan if diverged_at else self._exams.trained_accuracy(),
                "diverged_at": diverged_at,
                "gradient_evaluations": self.stack.gradient_evaluations,
                "gradient_examples": self.stack.gradient_examples,
            }

    @torch.no_grad()
    def results(self) -> list[Run]:
        """Runs that still wait for their turn at the last phase are left out."""
        histories, ends = [list(each) for each in self.histories], list(self._ends)
        if not self.is_done:
            row, diverged_at = self._row() if self.taken > self._evaluated_at else ([], None)
            stopped = {"stopped_at": None if diverged_at else self.stack.steps_before + self.taken}
            for run in self._present_runs():
                histories[run] += [row] * bool(row)
                ends.append(self._end(diverged_at) | stopped)
        runs = []
        for spec, history, end in zip(self.specs, histories, ends, strict=False):
            model = spec.build_model().to(self.stack.device).eval()
            model.load_state_dict(self.stack.layout.views(end["weights"]))
            curves = pd.DataFrame(history, columns=_COLUMNS, dtype=float).astype({"step": int})
            rest = {name: value for name, value in end.items() if name != "weights"}
            runs.append(Run(spec.settings, curves, model, **rest, wall_time=self.seconds / len(self.specs)))
        return runs

    def state_of(self, run: int) -> dict[str, Any] | None:
        if self.is_done or run not in self._present_runs():
            return None
        return self.state_dict() | {"histories": [self.histories[run]], "ends": []}

    def load_states(self, states: Sequence[dict[str, Any]]) -> None:
        self.load_state_dict(*states)

    def state_dict(self) -> dict[str, Any]:
        return {
            "place": [self._phase, self.taken, self._evaluated_at],
            "seconds": self.seconds,
            "histories": self.histories,
            "ends": self._ends,
            "fork": self._fork,
            "sums": self._tally(),
            "stack": self.stack.state_dict(),
            "updater": self.updater.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds, self.histories, self._ends, self._fork = (
            state[name] for name in ("seconds", "histories", "ends", "fork")
        )
        # A checkpoint of format 1 may lack the last columns.
        for history in self.histories:
            history[:] = [[*row, *[math.nan] * (len(_COLUMNS) - len(row))] for row in history]
        self._sums.copy_(state["sums"][:2, None])
        self._finite_steps.copy_(state["sums"][2:])
        self.stack.load_state_dict(state["stack"])
        self._begin(state["place"][0])
        self._phase, self.taken, self._evaluated_at = state["place"]
        self.updater.load_state_dict(state["updater"])
