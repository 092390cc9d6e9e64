"""Accuracy on each kind of fact of the composition task."""

from typing import ClassVar

from torch import nn

from bgflab.runs.measurement import Measurement, Table
from bgflab.tasks.composition import Composition
from bgflab.training.evaluation import evaluate
from bgflab.training.spec import RunSpec

_SPLITS = ("one_hop", "trained", "held_out", "ood")
_EXAMPLES = 2048


class AccuracyBySplit(Measurement):
    name: ClassVar[str] = "accuracy_by_split"

    def take(self, model: nn.Module, spec: RunSpec) -> Table:
        task = spec.task
        assert isinstance(task, Composition)
        scores = (evaluate(model, 3, task=task.only(split), examples=_EXAMPLES) for split in _SPLITS)
        return {"split": list(_SPLITS), "accuracy": [float(each["accuracy"].iloc[0]) for each in scores]}
