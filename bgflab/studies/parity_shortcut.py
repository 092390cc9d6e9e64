"""Missing Duplicate, which a parity solves, beside Doubled Word, which none does."""

from bgflab.studies.cells import RECURRENT, laptop_cell, paper_cell
from bgflab.studies.study import Scale, Study, smoke

WITH_SHORTCUT, WITHOUT = "missing_duplicate", "doubled_word"
_CELLS = [
    (task, model, optimizer)
    for task in (WITH_SHORTCUT, WITHOUT)
    for model in RECURRENT
    for optimizer in ("adam", "bgf")
]
_LAPTOP = [laptop_cell(*cell) for cell in _CELLS]
_PAPER = [paper_cell(*cell) for cell in _CELLS]

STUDY = Study(
    "parity_shortcut",
    {
        "smoke": Scale(smoke(_LAPTOP)),
        "laptop": Scale(_LAPTOP),
        "paper": Scale(_PAPER, varies_lengths=True),
    },
)
