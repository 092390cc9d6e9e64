"""The paper's Table 1: 15 tasks, 8 models, Adam and BGF, 3 seeds."""

from bgflab import tasks
from bgflab.analysis.lengths import AccuracyByLength, ExtremeLength
from bgflab.analysis.sharpness import Sharpness
from bgflab.models.registry import Architecture
from bgflab.studies.cells import RECURRENT, TRANSFORMERS, laptop_cell, paper_cell
from bgflab.studies.study import Scale, Study, smoke

_MODELS, _OPTIMIZERS = RECURRENT + TRANSFORMERS, ("adam", "bgf")
_PAPER = [
    paper_cell(task, model, each) for task in tasks.names() for model in _MODELS for each in _OPTIMIZERS
]
_LAPTOP = [
    laptop_cell(task, model, each) for model in _MODELS for task in tasks.names() for each in _OPTIMIZERS
]


class _RecurrentSharpness(Sharpness):
    def applies_to(self, architecture: Architecture) -> bool:
        return architecture.name in RECURRENT


MEASUREMENTS = (ExtremeLength(), _RecurrentSharpness())
QUICK_MEASUREMENTS = (AccuracyByLength(lengths=(5, 8), examples=16), _RecurrentSharpness(batches=1, draws=1))

STUDY = Study(
    "main_benchmark",
    {
        "smoke": Scale(smoke(_LAPTOP), QUICK_MEASUREMENTS),
        "laptop": Scale(_LAPTOP, MEASUREMENTS),
        "paper": Scale(_PAPER, MEASUREMENTS, varies_lengths=True),
    },
)
