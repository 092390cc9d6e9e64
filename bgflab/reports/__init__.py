"""The tables, figures and verdicts of the notebooks, from any store at any scale."""

from bgflab.reports.benchmark import MainBenchmark
from bgflab.reports.lengths import ExtremeLength
from bgflab.reports.optimizers import OptimizerComparisons
from bgflab.reports.sharpness import Sharpness
from bgflab.reports.splitting import TrainTestSplitting
from bgflab.reports.spurious import SpuriousCorrelations
from bgflab.reports.sudoku import SudokuGeneralisation

__all__ = [
    "ExtremeLength",
    "MainBenchmark",
    "OptimizerComparisons",
    "Sharpness",
    "SpuriousCorrelations",
    "SudokuGeneralisation",
    "TrainTestSplitting",
]
