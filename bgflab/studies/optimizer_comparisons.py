"""The paper's Tables 2, 3, A8, A9 and A11: BGF against other optimizers, and against more momentum."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bgflab import tasks
from bgflab.studies.cells import RECURRENT, TRANSFORMERS, laptop_cell, paper_cell
from bgflab.studies.study import Grid, Scale, Study, smoke

MOMENTA = [0.8, 0.9, 0.95]
WEIGHT_DECAY = 1e-4

_Cell = Callable[[str, str, str], dict[str, Any]]
_TABLE_2 = [
    "stack_manipulation",
    "reverse_string",
    "solve_equation",
    "missing_duplicate",
    "binary_addition",
    "bucket_sort",
]
_BEYOND_REGULAR = [name for name in tasks.names() if tasks.get(name).level != "R"]
_TWO_TASKS = ["missing_duplicate", "bucket_sort"]


def _rivals(cell: _Cell, names_by_model: Mapping[str, Sequence[str]]) -> list[Grid]:
    grids: list[Grid] = []
    for model, names in names_by_model.items():
        for task in names:
            grids += [cell(task, model, each) for each in ("adam", "bgf", "add", "sam", "swad", "lpf_sgd")]
            grids += [cell(task, model, each) | {"weight_decay": WEIGHT_DECAY} for each in ("adamw", "bgf")]
    return grids


def _table_3(cell: _Cell, for_adam: Grid, for_bgf: Grid) -> list[Grid]:
    grids: list[Grid] = []
    for model in RECURRENT:
        for each, settings in (("adam", for_adam), ("bgf", for_bgf)):
            grids.append({**cell("missing_duplicate", model, each), "momentum": MOMENTA, **settings})
        grids.append(cell("missing_duplicate", model, "bgf_ema"))
    return grids


_LAPTOP_TASKS = {"rnn": _BEYOND_REGULAR, "lstm": _TABLE_2, "stack_rnn": _TWO_TASKS, "tape_rnn": _TWO_TASKS}
_LAPTOP = _rivals(laptop_cell, _LAPTOP_TASKS) + _table_3(laptop_cell, {}, {})
# The authors' million-step runs have the same rate and balance in every cell.
_MILLION = {"steps": 1_000_000, "lr": 5e-4}
_PAPER = [
    *_rivals(paper_cell, dict.fromkeys(RECURRENT, _BEYOND_REGULAR)),
    *_table_3(paper_cell, _MILLION, _MILLION | {"balance": 0.05}),
    # Table A8 has ADD and BGF in all 120 cells.
    *(
        paper_cell(task, model, each)
        for task in tasks.names()
        for model in RECURRENT + TRANSFORMERS
        for each in ("bgf", "add")
    ),
]

STUDY = Study(
    "optimizer_comparisons",
    {
        "smoke": Scale(smoke(_LAPTOP)),
        "laptop": Scale(_LAPTOP),
        "paper": Scale(_PAPER, varies_lengths=True),
    },
)
