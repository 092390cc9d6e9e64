"""The spectral shift of a run, and the verdicts on it, for planted gradients."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PAPER, ROOT, seeded

from bgflab import reports
from bgflab.analysis.shift import RecordedRun
from bgflab.analysis.spectra import binned_power
from bgflab.plots.spectra import phases_and_spectra
from bgflab.reports.splitting_claims import depth_claim, shift_claim, split_claim
from bgflab.reports.verdicts import Verdicts

SEGMENT, STEPS = 1000, 30_000


def planted(fits_at=12_000, late_gain=0.4, slow_after_fit=("first",)):
    """White gradients, with a slow wave in some layers once the run has fitted."""
    steps, source, rows = np.arange(100, STEPS + 1, 100), seeded(), []
    history = pd.DataFrame(
        {
            "step": steps,
            "train_accuracy": np.where(steps >= fits_at, 1, 0.7),
            "test_accuracy": 0.5 + late_gain * (steps > 20_000),
        }
    )
    wave = torch.sin(torch.arange(SEGMENT) * 2 * math.pi / 200)[:, None]
    for start in range(0, STEPS, SEGMENT):
        noise = torch.randn(SEGMENT, 8, generator=source)
        for tensor in ("first", "last"):
            edges, power = binned_power(noise + wave * (start >= fits_at and tensor in slow_after_fit))
            rows.append(pd.DataFrame({"start": start, "tensor": tensor, "frequency": edges, "power": power}))
    return RecordedRun(history, pd.concat(rows), SEGMENT)


@pytest.mark.parametrize(
    ("fits_at", "first", "second"),
    [
        (12_000, (0, 9), (12, 21)),
        (2_500, (0, 2), (3, 12)),
        (28_000, (0, 9), (28, 29)),
        (math.inf, (0, 9), (20, 29)),
    ],
)
def test_windows_lie_on_both_sides_of_the_fit_or_at_both_ends(fits_at, first, second):
    windows = planted(fits_at).windows
    assert [(each[0] // SEGMENT, each[-1] // SEGMENT) for each in windows] == [first, second]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [True, True, True]),
        ({"slow_after_fit": ("last",)}, [True, True, False]),
        ({"slow_after_fit": ()}, [True, False, False]),
        ({"late_gain": 0.05}, [False] * 3),
        ({"fits_at": math.inf}, [False] * 3),
    ],
)
def test_only_what_is_planted_is_reproduced(options, expected):
    run = planted(**options)
    claims = [split_claim("It", "", run), shift_claim("Its", "", run), depth_claim("", run)]
    lines = repr(Verdicts("smoke", claims)).splitlines()[2:]
    assert ["**Reproduced**" in line for line in lines] == expected
    assert expected[0] or all("**Not reproduced**" in line for line in lines)


@pytest.mark.parametrize(("fits_at", "label"), [(12_000, "after the fit"), (math.inf, "last steps")])
def test_a_figure_names_a_fit_only_if_there_is_one(fits_at, label):
    (legend,) = phases_and_spectra(planted(fits_at), 0.5, "").legends
    assert label in [text.get_text() for text in legend.get_texts()]


def test_the_recorded_cell_is_the_one_with_the_benchmarks_clearest_split():
    report = reports.TrainTestSplitting(ROOT / "data" / "results", "laptop", PAPER)
    best = report.clearest_table().iloc[0]
    assert (best["cell"], best["optimizer"]) == ("MD, LSTM", "Adam")
    assert report._single["clearest"].phases == report._recorded("clearest")["adam", best["seed"]].phases


def test_an_unknown_part_is_named(smoke_store):
    with pytest.raises(ValueError, match=r"'deep'.*deep_lstm"):
        reports.TrainTestSplitting(smoke_store, "smoke", PAPER).band_table("deep")
