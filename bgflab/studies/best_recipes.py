"""A search for each task's best model and optimizer: try all, train the best for longer, test the winner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from bgflab import tasks
from bgflab.studies.cells import FIRST_FRESH_SEED, RECURRENT, TRANSFORMERS, laptop_cell, paper_cell
from bgflab.studies.selection import winners
from bgflab.studies.study import Grid, Scale, Study, smoke

# Beyond the benchmark's: the memories of "Neural Networks and the Chomsky Hierarchy", and random positions.
ADDED = {
    "stack_rnn": {"memory_size": 128},
    "tape_rnn": {"memory_size": 256, "computation_steps": 1},
    **{model: {"position_range": 2048} for model in TRANSFORMERS if model != "transformer_none"},
}
_FINALISTS = 2


@dataclass(frozen=True, kw_only=True)
class _Design:
    cell: Callable[[str, str, str], Grid]
    tasks: Sequence[str] = tuple(tasks.names())
    added_seeds: int
    longer_by: int
    fresh_seeds: int

    def trials(self) -> list[Grid]:
        plain: list[tuple[str, Grid]] = [(model, {}) for model in RECURRENT + TRANSFORMERS]
        added = [(model, {**settings, "seed": range(self.added_seeds)}) for model, settings in ADDED.items()]
        return [
            {**self.cell(task, model, optimizer), **settings}
            for task in self.tasks
            for model, settings in plain + added
            for optimizer in ("adam", "bgf")
        ]

    def longer(self, tried: pd.DataFrame) -> list[Grid]:
        """The finalists of each task that no trial has solved on all its seeds."""
        best = winners(tried, ["task"], _FINALISTS)
        still_open = best[best.groupby("task")["solved"].transform("max") < 1]
        return [
            {
                **settings,
                **{name: settings[name] * self.longer_by for name in ("steps", "eval_every")},
                "seed": range(self.added_seeds),
            }
            for settings in still_open["settings"]
        ]

    def tests(self, tried: pd.DataFrame) -> list[Grid]:
        seeds = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + self.fresh_seeds)
        return [{**settings, "seed": seeds} for settings in winners(tried, ["task"])["settings"]]

    def scale(self) -> Scale:
        return Scale(self.trials(), later=[self.longer, self.tests])


_LAPTOP = _Design(cell=laptop_cell, added_seeds=1, longer_by=4, fresh_seeds=3)
_PAPER = _Design(cell=paper_cell, added_seeds=3, longer_by=10, fresh_seeds=10)
_SMOKE = _Design(
    cell=lambda *cell: smoke([laptop_cell(*cell)])[0],
    tasks=["parity_check", "reverse_string"],
    added_seeds=1,
    longer_by=2,
    fresh_seeds=3,
)

STUDY = Study(
    "best_recipes",
    {
        "smoke": _SMOKE.scale(),
        "laptop": _LAPTOP.scale(),
        "paper": replace(_PAPER.scale(), varies_lengths=True),
    },
)
