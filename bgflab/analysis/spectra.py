"""The frequencies in each layer's gradient, as training goes on."""

import math
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field, field_validator
from torch import Tensor

from bgflab._checks import InputError
from bgflab.runs.measurement import Measurement, Table
from bgflab.training.randomness import Stream, generator
from bgflab.training.spec import RunSpec
from bgflab.training.stack import Stack
from bgflab.training.trainer import Probe, Trainer

# The paper's band edges, 10^-1.7 and 10^-1.1 cycles per step, are then edges of bins.
BINS_PER_DECADE = 10
BANDS = {"low": 0, "high": 10**-1.7, "very high": 10**-1.1}
"""By their lower edges."""


def _bins(steps: int) -> tuple[Tensor, Tensor]:
    """The bins' lower edges, and the bin of each frequency above 0."""
    frequencies = torch.fft.rfftfreq(steps, dtype=torch.float64)[1:]
    bins, members = (BINS_PER_DECADE * frequencies.log10() + 1e-9).floor().unique(return_inverse=True)
    return 10 ** (bins / BINS_PER_DECADE), members


def binned_power(signals: Tensor) -> tuple[Tensor, Tensor]:
    """For signals (steps, coordinates): the bins' lower edges, and each bin's mean power.

    Coordinates are z-scored, so white noise has power 1 in every bin. Constant ones are left out.
    """
    signals = signals.double()
    signals = signals[:, signals.std(dim=0) > 0]
    centred = signals - signals.mean(dim=0)
    z_scores = centred / centred.square().mean(dim=0).sqrt()
    steps = len(signals)
    edges, members = _bins(steps)
    if z_scores.numel() == 0:
        return edges, torch.full_like(edges, math.nan)
    power = torch.fft.rfft(z_scores, dim=0)[1:].abs().square().mean(dim=1) / steps
    return edges, members.bincount(power) / members.bincount()


def band_power(spectra: pd.DataFrame, segment: int, keys: Sequence[str]) -> pd.DataFrame:
    """From rows of `gradient_spectra`, the mean power in each band. It is 1 for white noise."""
    edges, members = _bins(segment)
    # Stored edges are rounded, and a wide bin stands for more frequencies than a narrow one.
    frequency = 1.01 * spectra["frequency"].to_numpy()
    counts = members.bincount().numpy()[np.searchsorted(edges.numpy(), frequency) - 1]
    band = np.array(list(BANDS))[np.searchsorted(list(BANDS.values()), frequency) - 1]
    rows = spectra.assign(band=band, count=counts, total=counts * spectra["power"]).dropna(subset="total")
    sums = rows.groupby([*keys, "band"])[["total", "count"]].sum()
    return (sums["total"] / sums["count"]).unstack().reindex(columns=list(BANDS))


class GradientSpectra(Measurement):
    """Spectra of the raw gradient over consecutive segments of training, per parameter tensor."""

    name: ClassVar[str] = "gradient_spectra"
    watches_training: ClassVar[bool] = True
    start: int = Field(default=100, ge=0)
    segment: int = Field(default=10_000, ge=4, le=10**6)
    coordinates: int = Field(default=500, ge=1, le=10**5)
    """Shared evenly among the tensors."""
    unit_norm: bool = False
    """Scale each step's gradient to norm 1 first, for comparing runs."""
    tensors: str = ""
    """A regular expression. Only tensors with a match in their name are recorded."""

    @field_validator("tensors")
    @classmethod
    def _require_a_pattern(cls, value: str) -> str:
        try:
            re.compile(value)
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        return value

    def check(self, spec: RunSpec) -> None:
        if self.start + self.segment > spec.protocol.steps:
            raise InputError(
                f"gradient_spectra needs start + segment = {self.start + self.segment} steps, "
                f"and {spec} has {spec.protocol.steps}"
            )

    def probe(self, trainer: Trainer) -> Probe:
        return _Recorder(self, trainer.stack)


class _Recorder(Probe):
    def __init__(self, options: GradientSpectra, stack: Stack) -> None:
        self._options, self._stack = options, stack
        source, layout = generator(0, Stream.MEASUREMENT), stack.layout
        chosen = [name for name in layout.shapes if re.search(options.tensors, name)]
        if not chosen:
            raise InputError(f"tensors={options.tensors!r} matches none of {', '.join(layout.shapes)}")
        per_tensor = max(1, options.coordinates // len(chosen))
        self._columns = {
            name: columns.flatten()[torch.randperm(columns.numel(), generator=source)[:per_tensor]]
            for name, columns in layout.views(torch.arange(layout.width)).items()
            if name in chosen
        }
        self._all_columns = torch.cat(list(self._columns.values())).to(stack.device)
        self._signals = stack.gradients.new_zeros(options.segment, len(stack.models), len(self._all_columns))
        self._filled = 0
        self._tables: list[Table] = [
            {"start": [], "tensor": [], "frequency": [], "power": []} for _ in stack.models
        ]

    def observe(self, step: int) -> None:
        if step < self._options.start:
            return
        gradients = self._stack.gradients
        row = torch.index_select(gradients, 1, self._all_columns, out=self._signals[self._filled])
        if self._options.unit_norm:
            row /= torch.linalg.vector_norm(gradients, dim=1, keepdim=True).clamp_min(1e-30)
        self._filled = (self._filled + 1) % self._options.segment
        if self._filled == 0:
            self._close_segment(step + 1 - self._options.segment)

    def _close_segment(self, start: int) -> None:
        sizes = [len(columns) for columns in self._columns.values()]
        for table, signals in zip(self._tables, self._signals.cpu().unbind(1), strict=True):
            for name, part in zip(self._columns, signals.split(sizes, dim=1), strict=True):
                edges, power = binned_power(part)
                table["start"] += [start] * len(edges)
                table["tensor"] += [name] * len(edges)
                table["frequency"] += edges.tolist()
                table["power"] += power.tolist()

    def table(self, run: int) -> Table:
        return self._tables[run]

    def state_dict(self) -> dict[str, Any]:
        return {"signals": self._signals[: self._filled], "tables": self._tables}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._filled, self._tables = len(state["signals"]), state["tables"]
        self._signals[: self._filled] = state["signals"]
