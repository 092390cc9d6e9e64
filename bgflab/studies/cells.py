"""The sizes, steps and rates of one task, model and optimizer. Studies that share a cell share its runs."""

import zlib
from pathlib import Path
from typing import Any

import pandas as pd

RECURRENT = ["rnn", "stack_rnn", "tape_rnn", "lstm"]
TRANSFORMERS = ["transformer_none", "transformer_sincos", "transformer_alibi", "transformer_relative"]
SEEDS = [0, 1, 2]
FIRST_FRESH_SEED = 30
"""From here to 99, seeds choose no setting in any study, and so can test one."""

HEADLINE = ("missing_duplicate", "rnn")
LEADING_CELLS = [
    ("missing_duplicate", "tape_rnn"),
    ("modular_arithmetic_brackets", "stack_rnn"),
    ("modular_arithmetic_brackets", "tape_rnn"),
    ("bucket_sort", "rnn"),
    ("cycle_navigation", "transformer_alibi"),
]
"""With the headline, the cells of Table 1 that have large gains in the paper and are affordable on a CPU."""
LARGE_GAINS = [
    ("bucket_sort", "transformer_alibi"),
    ("missing_duplicate", "lstm"),
    ("odds_first", "lstm"),
    ("cycle_navigation", "transformer_none"),
    ("bucket_sort", "transformer_sincos"),
]
"""The other cells in which Table 1 has BGF over 10 points ahead, from the largest gain down."""
CUED_CELLS = [HEADLINE, ("cycle_navigation", "rnn")]
"""In the paper's Table A4, BGF saves the RNN the largest share of its steps in these."""
FIRST_NEW_SEED = 10
"""The headline's seeds below this are those of `paper_size_rnn`."""

# The authors' rate and balance for 44 cells. data/paper/README.md has the source.
_TUNED = pd.read_csv(
    Path(__file__).with_name("tuned_settings.csv"),
    index_col=["task", "model", "optimizer"],
).to_dict("index")
_UNTUNED = {"lr": 5e-4, "balance": 0.2}

# For each, the one of four rates with the best training-length accuracy in data/pilot.toml.
LAPTOP_RATES = {
    "rnn": {"adam": 3e-3, "bgf": 1e-3, "add": 3e-4, "sam": 3e-3, "swad": 3e-3, "lpf_sgd": 3e-3},
    "stack_rnn": {"adam": 3e-3, "bgf": 1e-3, "add": 1e-3, "sam": 3e-3, "swad": 3e-3, "lpf_sgd": 3e-3},
    "tape_rnn": {"adam": 3e-3, "bgf": 1e-3, "add": 3e-4, "sam": 3e-3, "swad": 3e-3, "lpf_sgd": 1e-3},
    "lstm": {"adam": 1e-2, "bgf": 3e-3, "add": 3e-3, "sam": 1e-2, "swad": 1e-2, "lpf_sgd": 1e-2},
    **{model: {"adam": 1e-3, "bgf": 3e-4} for model in TRANSFORMERS},
}
# A variant is not tuned apart from the optimizer it varies.
_VARIANTS = {"adamw": "adam", "bgf_ema": "bgf"}


def paper_cell(task: str, model: str, optimizer: str) -> dict[str, Any]:
    """An optimizer that the authors did not tune for this cell takes Adam's rate."""
    cell = {"task": task, "model": model, "optimizer": optimizer, "seed": SEEDS}
    family = _VARIANTS.get(optimizer, optimizer)
    if family == "bgf" or (family == "add" and (task, model, family) in _TUNED):
        return cell | {
            str(name): value for name, value in _TUNED.get((task, model, family), _UNTUNED).items()
        }
    return cell | {"lr": _TUNED.get((task, model, "adam"), _UNTUNED)["lr"]}


def length_seed(task: str, model: str, seed: int) -> int:
    """At the paper's scale. All optimizers share it, so that comparisons stay paired.

    Runs stack only if they share their lengths. So a cell that needs a GPU has one sequence for all its
    seeds, and the cells with intervals of their own have one for each seed.
    """
    if (task, model) == HEADLINE and seed < FIRST_NEW_SEED:
        return 0
    is_per_seed = (task, model) in (*LEADING_CELLS, *CUED_CELLS)
    return zlib.crc32((f"{task} {model} {seed}" if is_per_seed else f"{task} {model}").encode())


def laptop_cell(task: str, model: str, optimizer: str) -> dict[str, Any]:
    """An optimizer that the pilot did not try on this model takes Adam's rate."""
    rates = LAPTOP_RATES[model]
    rate = rates.get(_VARIANTS.get(optimizer, optimizer), rates["adam"])
    cell = {"task": task, "model": model, "optimizer": optimizer, "seed": SEEDS, "lr": rate, "batch_size": 32}
    if model in RECURRENT:
        return cell | {"hidden_size": 64, "steps": 10_000}
    return cell | {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "steps": 3_000}


def has_own_rate(scale: str, task: str, model: str, optimizer: str) -> bool:
    """Whether the cell's rate was tuned for this model and optimizer."""
    family = _VARIANTS.get(optimizer, optimizer)
    return (task, model, family) in _TUNED if scale == "paper" else family in LAPTOP_RATES.get(model, ())
