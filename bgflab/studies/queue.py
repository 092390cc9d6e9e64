"""The runs at the paper's size that our conclusions need, in the order in which to train them."""

from collections.abc import Iterable

from bgflab import tasks
from bgflab.analysis.lengths import ExtremeLength
from bgflab.analysis.sharpness import Sharpness
from bgflab.analysis.updates import UpdateSize
from bgflab.runs.measurement import Measurement
from bgflab.studies import sudoku_oodg
from bgflab.studies.cells import (
    CUED_CELLS,
    FIRST_NEW_SEED,
    HEADLINE,
    LARGE_GAINS,
    LEADING_CELLS,
    RECURRENT,
    SEEDS,
    TRANSFORMERS,
    paper_cell,
)
from bgflab.studies.main_benchmark import QUICK_MEASUREMENTS
from bgflab.studies.study import Grid, Scale, Study, smoke

_BOTH = ("adam", "bgf")
_NEW_SEEDS = range(FIRST_NEW_SEED, FIRST_NEW_SEED + 20)
_SHORT = {"seed": _NEW_SEEDS[:10], "steps": 10_000}
_RIVALS: list[tuple[str, Grid]] = [
    ("add", {}),
    ("bgf_ema", {}),
    ("adamw", {}),
    ("adam", {"momentum": 0.99}),
    ("sam", {"rho": [0.5, 0.05]}),
    ("swad", {}),
    ("lpf_sgd", {}),
]
_CUE = {"confound": "label_cue", "confound_rate": [0, 0.9, 0.99], "seed": _NEW_SEEDS[:3], "steps": 20_000}
_OTHER_CELLS = [
    (task, model)
    for model in RECURRENT + TRANSFORMERS
    for task in tasks.names()
    if (task, model) not in (*LEADING_CELLS, *LARGE_GAINS)
]


def _row(grids: Iterable[Grid], *more: Measurement) -> Scale:
    return Scale(list(grids), (ExtremeLength(), Sharpness(), *more), varies_lengths=True)


def _table_1(cells: Iterable[tuple[str, str]]) -> Scale:
    # Seed by seed, so that what a stopped queue has finished comes in pairs.
    return _row(
        paper_cell(*cell, each) | {"seed": seed} for cell in cells for seed in SEEDS for each in _BOTH
    )


def _on_the_headline(variants: Iterable[tuple[str, Grid]]) -> Scale:
    grids = ({**paper_cell(*HEADLINE, optimizer), **_SHORT, **settings} for optimizer, settings in variants)
    return _row(grids, UpdateSize())


_FOR_A_CPU = {
    "table_1_recurrent": _table_1(cell for cell in LEADING_CELLS if cell[1] in RECURRENT),
    "headline_rates": _on_the_headline(
        (optimizer, settings)
        for settings in ({"seed": _NEW_SEEDS}, {"lr": [2.5e-4, 1e-3, 2e-3]})
        for optimizer in _BOTH
    ),
    # Interpolated from the row above, so that Adam's steps have the size, or the drift, of BGF's at 5e-4.
    "headline_matched": _on_the_headline([("adam", {"lr": [6.4e-4, 1.4e-3]})]),
    "headline_rivals": _on_the_headline(_RIVALS),
    "label_cue": _row(paper_cell(*cell, each) | _CUE for cell in CUED_CELLS for each in (*_BOTH, "add")),
    "table_1_alibi": _table_1(cell for cell in LEADING_CELLS if cell[1] in TRANSFORMERS),
}
_FOR_A_GPU = {
    "table_1_large_gains": _table_1(LARGE_GAINS),
    "sudoku_tables": sudoku_oodg.STUDY.scales["paper"],
    "table_1_rest": _table_1(_OTHER_CELLS),
}

STUDY = Study(
    "queue",
    {
        "smoke": Scale(
            [],
            parts={name: Scale(smoke(row.grids[:1]), QUICK_MEASUREMENTS) for name, row in _FOR_A_CPU.items()},
        ),
        "laptop": Scale([], parts=_FOR_A_CPU),
        "paper": Scale([], parts=_FOR_A_CPU | _FOR_A_GPU),
    },
)
