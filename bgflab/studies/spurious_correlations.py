"""The paper's Figure 2 and Tables A3 to A7: Adam, BGF and ADD with a shortcut in the training data."""

from collections.abc import Callable, Sequence
from typing import Any

from bgflab import tasks
from bgflab.studies.cells import RECURRENT, laptop_cell, paper_cell
from bgflab.studies.study import Grid, Scale, Study, smoke

RATES = [0, 0.8, 0.9, 0.95, 0.99, 0.995]
OPTIMIZERS = ("adam", "bgf", "add")

_ONE_ANSWER = [name for name in tasks.names() if tasks.get(name).output_length(40) == 1]
_TWO_TASKS = ["cycle_navigation", "missing_duplicate"]


def _grids(cell: Callable[[str, str, str], dict[str, Any]], model: str, names: Sequence[str]) -> list[Grid]:
    grids: list[Grid] = []
    for task in names:
        # At P = 0 a cue is still shown, as noise. A length confound then is the clean run.
        confounds: list[Grid] = [{"confound": "label_cue", "confound_rate": RATES}]
        if task in _ONE_ANSWER:
            confounds += [{}, {"confound": "length", "confound_rate": RATES[1:]}]
        grids += [{**cell(task, model, each), **confound} for confound in confounds for each in OPTIMIZERS]
    return grids


_LAPTOP = _grids(laptop_cell, "rnn", [*_ONE_ANSWER, "bucket_sort", "reverse_string"])
_LAPTOP += [grid for model in RECURRENT[1:] for grid in _grids(laptop_cell, model, _TWO_TASKS)]
# The paper uses the cue on eleven tasks, and our copy does not show which. These are our reading.
_CUED = [*_ONE_ANSWER, "reverse_string", "odds_first", "compute_sqrt", "bucket_sort"]
_PAPER = [grid for model in RECURRENT for grid in _grids(paper_cell, model, _CUED)]

STUDY = Study(
    "spurious_correlations",
    {
        "smoke": Scale(smoke(_LAPTOP)),
        "laptop": Scale(_LAPTOP),
        "paper": Scale(_PAPER, varies_lengths=True),
    },
)
