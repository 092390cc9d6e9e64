"""The paper's Figures 3, 4 and R1 to R3: the gradient's frequencies before and after a model fits."""

from collections.abc import Callable
from typing import Any

from bgflab.analysis.spectra import GradientSpectra
from bgflab.analysis.splits import AccuracyBySplit
from bgflab.studies.cells import laptop_cell, paper_cell
from bgflab.studies.study import Grid, Scale, Study, smoke

# The paper finds the phases in a 50-step mean of training accuracy. The interval also keeps these runs apart
# from those of other studies, which have no spectra.
_FINE: Grid = {"eval_every": 50}
_ONE_LONG_RUN: Grid = {**_FINE, "seed": 0, "test_examples": 128}
_SOLVE_EQUATION: Grid = {**paper_cell("solve_equation", "lstm", "adam"), **_ONE_LONG_RUN}
_DEEP_LSTM: Grid = {**_SOLVE_EQUATION, "model": "deep_lstm"}
_DECODER: Grid = {
    "model": "decoder",
    "optimizer": ["adamw", "bgf", "bgf_ema"],
    "weight_decay": 0.1,
    "seed": 0,
}


def _parts(
    cell: Callable[[str, str, str], dict[str, Any]], deep_lstm: Grid, decoder: Grid, decoder_segment: int
) -> dict[str, Scale]:
    cued = {"confound": "label_cue", "confound_rate": [0, 0.99, 0.995], "steps": 20_000, **_FINE}
    return {
        "solve_equation": Scale([_SOLVE_EQUATION], (GradientSpectra(segment=1_000),)),
        # The cell of the clearest split among the main benchmark's curves at laptop scale.
        "clearest": Scale(
            [{**cell("missing_duplicate", "lstm", each), **_FINE} for each in ("adam", "bgf")],
            (GradientSpectra(segment=500),),
        ),
        "cue": Scale(
            [{**cell("bucket_sort", "lstm", "adam"), **cued}], (GradientSpectra(start=0, unit_norm=True),)
        ),
        "deep_lstm": Scale([deep_lstm], (GradientSpectra(segment=1_000, tensors="weight_hh"),)),
        "composition": Scale(
            [decoder], (GradientSpectra(segment=decoder_segment, tensors="linear1.weight"), AccuracyBySplit())
        ),
    }


def _for_a_moment(part: Scale) -> Scale:
    grids = [{**grid, "steps": 16} for grid in smoke(part.grids)]
    short = {"start": 0, "segment": 4}
    measurements = (
        each.model_copy(update=short) if each.watches_training else each for each in part.measurements
    )
    return Scale(grids, tuple(measurements))


_SMALL_LSTM = {"hidden_size": 64, "lr": 3e-3, "steps": 60_000, "train_length": 12, "test_length": 30}
_SMALL_DECODER = {"hidden_size": 64, "num_layers": 2, "num_heads": 4, "dropout": 0.0, "batch_size": 256}
_LAPTOP = _parts(
    laptop_cell,
    {**_DEEP_LSTM, **_SMALL_LSTM},
    {**_DECODER, **_SMALL_DECODER, **_FINE, "task": "composition_small", "lr": 5e-3, "steps": 24_000},
    decoder_segment=500,
)
# The paper gives no settings for its decoder. These follow "Grokked Transformers are Implicit Reasoners".
_LARGE_DECODER = {"task": "composition", "lr": 1e-4, "batch_size": 512, "steps": 1_500_000, "eval_every": 500}
_PAPER = _parts(paper_cell, _DEEP_LSTM, {**_DECODER, **_LARGE_DECODER}, decoder_segment=2_000)

STUDY = Study(
    "train_test_splitting",
    {
        "smoke": Scale([], parts={name: _for_a_moment(part) for name, part in _LAPTOP.items()}),
        "laptop": Scale([], parts=_LAPTOP),
        "paper": Scale([], parts=_PAPER),
    },
)
