"""Every figure of the project, by name."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from matplotlib.figure import Figure

from bgflab.reports import (
    BestRecipes,
    ExtremeLength,
    FairTuning,
    MainBenchmark,
    OptimizerComparisons,
    ParityShortcut,
    Sharpness,
    SpuriousCorrelations,
    SudokuGeneralisation,
    TrainTestSplitting,
)
from bgflab.runs import StoreError
from bgflab.runs.tables import StorePath
from bgflab.studies import headline, quickstart

T = TypeVar("T")
REPORTS = (
    SpuriousCorrelations,
    TrainTestSplitting,
    MainBenchmark,
    OptimizerComparisons,
    Sharpness,
    ExtremeLength,
    SudokuGeneralisation,
    ParityShortcut,
    FairTuning,
    BestRecipes,
)


def _or_error(make: Callable[[], T]) -> T | StoreError:
    try:
        return make()
    except StoreError as error:
        return error


def _headline(store: StorePath) -> Figure:
    results, curves, _ = headline.stored(str(store), "paper")
    return headline.figure(results, curves, "paper")


def all_figures(store: StorePath, scale: str, paper: StorePath) -> Iterator[tuple[str, Figure | StoreError]]:
    """An error stands in for a figure, or for a report's figures, that the files do not suffice for."""
    quickstart.STUDY.at(scale)  # Refuses a misspelt scale before anything is drawn.
    yield "headline", _or_error(partial(_headline, store))
    for kind in REPORTS:
        report = _or_error(partial(kind, store, scale, paper))
        if isinstance(report, StoreError):
            yield kind._NAME, report
            continue
        for method in kind._FIGURES:
            yield f"{kind._NAME}_{method.removesuffix('_plot')}", _or_error(getattr(report, method))
