"""One training loop for every task, model and method. Its public names are exported by `bgflab` itself."""

from bgflab.training.api import train, train_many
from bgflab.training.evaluation import evaluate
from bgflab.training.result import Run

__all__ = ["Run", "evaluate", "train", "train_many"]
