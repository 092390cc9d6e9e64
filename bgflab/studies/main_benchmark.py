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


_REDUCED = {"task": tasks.names(), "optimizer": ["adam", "bgf"], "seed": SEEDS}
_REDUCED_TRAINING = {"batch_size": 32, "lr": 1e-3, "balance": 0.2}
_LAPTOP_GRIDS: list[Grid] = [
    {**_REDUCED, **_REDUCED_TRAINING, **sizes}
    for sizes in (
        {"model": RECURRENT, "hidden_size": 64, "steps": 10_000},
        {"model": TRANSFORMERS, "hidden_size": 32, "num_layers": 2, "num_heads": 4, "steps": 3_000},
    )
]


class _RecurrentSharpness(Sharpness):
    def applies_to(self, architecture: Architecture) -> bool:
        return architecture.name in RECURRENT


MEASUREMENTS = (ExtremeLength(), _RecurrentSharpness())
QUICK_MEASUREMENTS = (AccuracyByLength(lengths=(5, 8), examples=16), _RecurrentSharpness(batches=1, draws=1))

STUDY = Study(
    "main_benchmark",
    {
        "smoke": Scale(smoke(_LAPTOP_GRIDS), QUICK_MEASUREMENTS),
        "laptop": Scale(_LAPTOP_GRIDS, MEASUREMENTS),
        "paper": Scale(_paper_grids(), MEASUREMENTS),
    },
)
