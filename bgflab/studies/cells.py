"""The sizes, steps and rates of one task, model and optimizer. Studies that share a cell share its runs."""

from typing import Any

RECURRENT = ["rnn", "stack_rnn", "tape_rnn", "lstm"]
TRANSFORMERS = ["transformer_none", "transformer_sincos", "transformer_alibi", "transformer_relative"]
SEEDS = [0, 1, 2]
FIRST_FRESH_SEED = 30
"""From here to 99, seeds choose no setting in any study, and so can test one."""

# Adam's rate, BGF's rate (both in units of 1e-4) and the balance, for the models in RECURRENT. The authors'
# code gives tuned values for these cells only; the others run at 5, 5 and 0.2.
_TUNED = {
    "missing_duplicate": [(5, 5, 0.2), (5, 5, 0.1), (1, 5, 0.2), (1, 5, 0.3)],
    "modular_arithmetic_brackets": [(5, 5, 0.05), (5, 5, 0.2), (3, 3, 0.3), (5, 5, 0.2)],
    "solve_equation": [(3, 3, 0.1), (5, 3, 0.05), (3, 5, 0.05), (5, 5, 0.2)],
    "bucket_sort": [(1, 1, 0.3), (5, 5, 0.2), (3, 1, 0.3), (5, 5, 0.2)],
}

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
    """Optimizers other than BGF take Adam's rate."""
    tuned = dict(zip(RECURRENT, _TUNED.get(task, []), strict=False))
    adam_rate, bgf_rate, balance = tuned.get(model, (5, 5, 0.2))
    cell = {"task": task, "model": model, "optimizer": optimizer, "seed": SEEDS}
    if _VARIANTS.get(optimizer, optimizer) == "bgf":
        return cell | {"lr": bgf_rate / 10_000, "balance": balance}
    return cell | {"lr": adam_rate / 10_000}


def laptop_cell(task: str, model: str, optimizer: str) -> dict[str, Any]:
    """An optimizer that the pilot did not try on this model takes Adam's rate."""
    rates = LAPTOP_RATES[model]
    rate = rates.get(_VARIANTS.get(optimizer, optimizer), rates["adam"])
    cell = {"task": task, "model": model, "optimizer": optimizer, "seed": SEEDS, "lr": rate, "batch_size": 32}
    if model in RECURRENT:
        return cell | {"hidden_size": 64, "steps": 10_000}
    return cell | {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "steps": 3_000}
