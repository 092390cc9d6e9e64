"""BGF and the length-generalisation benchmark it was proposed on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bgflab import analysis, models, optim, plots, runs, studies, sudoku, tasks
    from bgflab.reports.comparison import Comparison, compare
    from bgflab.studies.api import sweep
    from bgflab.training import Run, evaluate, train, train_many

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Run",
    "analysis",
    "compare",
    "evaluate",
    "models",
    "optim",
    "plots",
    "runs",
    "studies",
    "sudoku",
    "sweep",
    "tasks",
    "train",
    "train_many",
]
_HOMES = {"Comparison": "reports.comparison", "compare": "reports.comparison", "sweep": "studies.api"}


# Loaded on first use, so that `bgflab.optim` costs no more than importing torch.
def __getattr__(name: str) -> Any:
    if name in ("analysis", "models", "optim", "plots", "reports", "runs", "studies", "sudoku", "tasks"):
        return import_module(f"bgflab.{name}")
    if name in __all__:
        return getattr(import_module(f"bgflab.{_HOMES.get(name, 'training')}"), name)
    raise AttributeError(f"module 'bgflab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
