"""How one run's gradient spectra change from its training phase to its generalisation phase."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from bgflab.analysis.phases import Phases, find_phases
from bgflab.analysis.spectra import band_power
from bgflab.analysis.statistics import Estimate, difference_of

WINDOW = 10_000
"""The paper's, in steps."""


@dataclass(frozen=True)
class RecordedRun:
    history: pd.DataFrame
    spectra: pd.DataFrame
    """Its rows of `gradient_spectra`."""
    segment: int

    @cached_property
    def phases(self) -> Phases | None:
        return find_phases(self.history)

    @property
    def splits(self) -> bool:
        return self.phases is not None and self.phases.is_split

    @cached_property
    def windows(self) -> tuple[list[int], list[int]]:
        """The starts of the first segments before the fit, and of the first ones after it.

        A run without segments on both sides of a fit gives its first and its last ones.
        """
        starts, count = sorted(set(self.spectra["start"])), max(1, WINDOW // self.segment)
        if self.is_divided_by_fit:
            assert self.phases
            before = sum(start < self.phases.fitted_at for start in starts)
            return starts[:before][:count], starts[before:][:count]
        count = min(count, len(starts) // 2)
        return starts[:count], starts[len(starts) - count :]

    @property
    def is_divided_by_fit(self) -> bool:
        starts = self.spectra["start"]
        return self.phases is not None and starts.min() < self.phases.fitted_at <= starts.max()

    @property
    def tensors(self) -> list[str]:
        return list(self.spectra["tensor"].unique())

    def mean_spectra(self, window: list[int]) -> pd.DataFrame:
        rows = self.spectra[self.spectra["start"].isin(window)]
        return rows.groupby(["tensor", "frequency"], as_index=False, sort=False)[["power"]].mean()

    def low_power(self, tensor: str | None = None) -> "pd.Series[float]":
        """In each segment, for one tensor or averaged over all."""
        rows = self.spectra if tensor is None else self.spectra[self.spectra["tensor"] == tensor]
        return band_power(rows, self.segment, ["start"])["low"]

    def rise(self, by_segment: "pd.Series[float]") -> Estimate:
        """From the first window to the second."""
        early, late = self.windows
        return difference_of(by_segment.reindex(late), by_segment.reindex(early))
