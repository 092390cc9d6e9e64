"""The RNN on Missing Duplicate at the paper's exact size, with more seeds than the paper's three."""

from bgflab.studies.main_benchmark import MEASUREMENTS, QUICK_MEASUREMENTS
from bgflab.studies.study import Grid, Scale, Study, smoke

_CELL: Grid = {"task": "missing_duplicate", "model": "rnn", "optimizer": ["adam", "bgf"], "balance": 0.2}
_FULL_LENGTH: Grid = {**_CELL, "seed": range(3)}

STUDY = Study(
    "paper_size_rnn",
    {
        "smoke": Scale(smoke([_CELL]), QUICK_MEASUREMENTS),
        "laptop": Scale([{**_CELL, "seed": range(10), "steps": 10_000}, _FULL_LENGTH], MEASUREMENTS),
        "paper": Scale([{**_CELL, "seed": range(10)}], MEASUREMENTS),
    },
)
