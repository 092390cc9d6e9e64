"""Adam, BGF, Grokfast and AdamW with the same number of tuning trials, and then on fresh seeds."""

from dataclasses import dataclass, field, replace

import pandas as pd

from bgflab.studies.cells import FIRST_FRESH_SEED, TRANSFORMERS, laptop_cell
from bgflab.studies.selection import winners
from bgflab.studies.study import Grid, Scale, Study, smoke

# All in which the paper's Table 1 has BGF more than 20 points ahead.
_CELLS = [
    ("missing_duplicate", "rnn"),
    ("missing_duplicate", "tape_rnn"),
    ("modular_arithmetic_brackets", "tape_rnn"),
    ("cycle_navigation", "transformer_alibi"),
    ("bucket_sort", "transformer_alibi"),
]
# Each optimizer tries every rate with both values of one more setting.
_KNOBS = {
    "adam": ("momentum", [0.9, 0.99]),
    "bgf": ("balance", [0.1, 0.3]),
    "add": ("balance", [1.0, 5.0]),
    "adamw": ("weight_decay", [0.01, 0.1]),
}
_RATES = [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2]
_FIRST_TUNING_SEED = 100


@dataclass(frozen=True, kw_only=True)
class _Design:
    sizes: dict[tuple[str, str], Grid]
    tuning_seeds: int
    fresh_seeds: int = 10
    tuning: Grid = field(default_factory=lambda: {"test_length": 70})
    testing: Grid = field(default_factory=lambda: {"test_length": 100})
    varied: Grid = field(
        default_factory=lambda: {"balance": [0.03, 0.1, 0.3, 0.6], "window": [10, 30, 100, 300]}
    )
    rates: list[float] = field(default_factory=_RATES.copy)

    def trials(self) -> list[Grid]:
        seeds = range(_FIRST_TUNING_SEED, _FIRST_TUNING_SEED + self.tuning_seeds)
        return [
            {
                **sizes,
                **self.tuning,
                "task": task,
                "model": model,
                "optimizer": optimizer,
                "seed": seeds,
                "lr": self.rates[:-1] if model in TRANSFORMERS else self.rates[1:],
                knob: values,
            }
            for (task, model), sizes in self.sizes.items()
            for optimizer, (knob, values) in _KNOBS.items()
        ]

    def tests(self, runs: pd.DataFrame) -> list[Grid]:
        """Each optimizer's best trial, on fresh seeds."""
        seeds = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + self.fresh_seeds)
        chosen = winners(runs[runs["seed"] >= _FIRST_TUNING_SEED], ["task", "model", "optimizer"])["settings"]
        return [{**settings, **self.testing, "seed": seeds} for settings in chosen]

    def variations(self, runs: pd.DataFrame) -> list[Grid]:
        """BGF's, with one setting changed at a time."""
        best = [grid for grid in self.tests(runs) if grid["optimizer"] == "bgf"]
        return [{**grid, name: values} for grid in best for name, values in self.varied.items()]

    def scale(self) -> Scale:
        return Scale(self.trials(), later=[self.tests, self.variations])


def _laptop_sizes(task: str, model: str) -> Grid:
    return laptop_cell(task, model, "adam") | {"eval_every": 1000}


_LAPTOP = _Design(sizes={cell: _laptop_sizes(*cell) for cell in _CELLS}, tuning_seeds=3)
_PAPER = _Design(sizes={cell: {} for cell in _CELLS}, tuning_seeds=5)
_SMOKE = _Design(
    sizes={cell: smoke([_laptop_sizes(*cell)])[0] for cell in (_CELLS[0], _CELLS[3])},
    tuning_seeds=1,
    fresh_seeds=3,
    tuning={"test_length": 6},
    testing={"test_length": 8},
    varied={"balance": [0.1, 0.3], "window": [2, 100]},
    rates=_RATES[2:5],
)

STUDY = Study(
    "fair_tuning",
    {
        "smoke": _SMOKE.scale(),
        "laptop": _LAPTOP.scale(),
        "paper": replace(_PAPER.scale(), varies_lengths=True),
    },
)
