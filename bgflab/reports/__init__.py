"""The tables, figures and verdicts of the notebooks, from any store at any scale."""

from bgflab.reports.benchmark import MainBenchmark
from bgflab.reports.lengths import ExtremeLength
from bgflab.reports.optimizers import OptimizerComparisons
from bgflab.reports.parity import ParityShortcut
from bgflab.reports.recipes import BestRecipes
from bgflab.reports.sharpness import Sharpness
from bgflab.reports.splitting import TrainTestSplitting
from bgflab.reports.spurious import SpuriousCorrelations
from bgflab.reports.sudoku import SudokuGeneralisation
from bgflab.reports.tuning import FairTuning

__all__ = [
    "BestRecipes",
    "ExtremeLength",
    "FairTuning",
    "MainBenchmark",
    "OptimizerComparisons",
    "ParityShortcut",
    "Sharpness",
    "SpuriousCorrelations",
    "SudokuGeneralisation",
    "TrainTestSplitting",
]
