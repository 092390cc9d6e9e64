"""The paper's Table 1: 15 tasks, 8 models, Adam and BGF, 3 seeds."""

from bgflab import tasks
from bgflab.analysis.lengths import AccuracyByLength, ExtremeLength
from bgflab.analysis.sharpness import Sharpness
from bgflab.models.registry import Architecture
from bgflab.studies.study import Grid, Scale, Study, smoke

RECURRENT = ["rnn", "stack_rnn", "tape_rnn", "lstm"]
TRANSFORMERS = ["transformer_none", "transformer_sincos", "transformer_alibi", "transformer_relative"]
SEEDS = [0, 1, 2]

# Adam's rate, BGF's rate (both in units of 1e-4) and the balance, for the models in RECURRENT. The authors'
# code gives tuned values for these cells only; the others run at 5, 5 and 0.2.
_TUNED = {
    "missing_duplicate": [(5, 5, 0.2), (5, 5, 0.1), (1, 5, 0.2), (1, 5, 0.3)],
    "modular_arithmetic_brackets": [(5, 5, 0.05), (5, 5, 0.2), (3, 3, 0.3), (5, 5, 0.2)],
    "solve_equation": [(3, 3, 0.1), (5, 3, 0.05), (3, 5, 0.05), (5, 5, 0.2)],
    "bucket_sort": [(1, 1, 0.3), (5, 5, 0.2), (3, 1, 0.3), (5, 5, 0.2)],
}


def _paper_grids() -> list[Grid]:
    grids: list[Grid] = []
    for task in tasks.names():
        tuned = dict(zip(RECURRENT, _TUNED.get(task, []), strict=False))
        for model in RECURRENT + TRANSFORMERS:
            adam_rate, bgf_rate, balance = tuned.get(model, (5, 5, 0.2))
            cell = {"task": task, "model": model, "seed": SEEDS}
            grids.append(cell | {"optimizer": "adam", "lr": adam_rate / 10_000})
            grids.append(cell | {"optimizer": "bgf", "lr": bgf_rate / 10_000, "balance": balance})
    return grids


# Adam's rate and BGF's: for each, the one of four with the best training-length accuracy in data/pilot.toml.
LAPTOP_RATES = {
    "rnn": (3e-3, 1e-3),
    "stack_rnn": (3e-3, 1e-3),
    "tape_rnn": (3e-3, 1e-3),
    "lstm": (1e-2, 3e-3),
    **dict.fromkeys(TRANSFORMERS, (1e-3, 3e-4)),
}


def _laptop_grids() -> list[Grid]:
    grids: list[Grid] = []
    for model, (adam_rate, bgf_rate) in LAPTOP_RATES.items():
        cells = {"task": tasks.names(), "model": model, "seed": SEEDS, "batch_size": 32}
        if model in RECURRENT:
            cells |= {"hidden_size": 64, "steps": 10_000}
        else:
            cells |= {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "steps": 3_000}
        grids.append(cells | {"optimizer": "adam", "lr": adam_rate})
        grids.append(cells | {"optimizer": "bgf", "lr": bgf_rate, "balance": 0.2})
    return grids


class _RecurrentSharpness(Sharpness):
    def applies_to(self, architecture: Architecture) -> bool:
        return architecture.name in RECURRENT


MEASUREMENTS = (ExtremeLength(), _RecurrentSharpness())
QUICK_MEASUREMENTS = (AccuracyByLength(lengths=(5, 8), examples=16), _RecurrentSharpness(batches=1, draws=1))

STUDY = Study(
    "main_benchmark",
    {
        "smoke": Scale(smoke(_laptop_grids()), QUICK_MEASUREMENTS),
        "laptop": Scale(_laptop_grids(), MEASUREMENTS),
        "paper": Scale(_paper_grids(), MEASUREMENTS),
    },
)
