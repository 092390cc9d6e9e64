"""Phases, bands and filters against known answers."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import seeded

from bgflab.analysis.filters import bgf_response, momentum_response
from bgflab.analysis.phases import find_phases
from bgflab.analysis.spectra import band_power, binned_power
from bgflab.optim import BGFWrapper

STEPS = np.arange(100, 10_001, 100)


def history(fits_at, rise=(4000, 6000)):
    curves = {
        "train_accuracy": 0.94 + (fits_at <= STEPS) / 100,
        "test_accuracy": np.interp(STEPS, rise, [0.5, 1]),
    }
    return pd.DataFrame({"run_id": "a", "step": STEPS, **curves})


def test_a_planted_split_is_found():
    assert find_phases(history(fits_at=2000)).loc["a"].tolist() == [2000, 0.5, pytest.approx(5000, abs=100)]


def test_there_is_no_split_without_a_fit_or_without_a_later_gain():
    assert find_phases(history(fits_at=math.inf)).empty
    assert find_phases(history(fits_at=8000)).loc["a"].tolist() == [8000, 0, 8000]


def test_one_lucky_evaluation_is_a_small_gain():
    lucky = history(fits_at=2000).assign(test_accuracy=0.5 + (STEPS == 7000) / 2)
    assert find_phases(lucky).loc["a", "late_gain"] == pytest.approx(0.1)


def bands_of(signals):
    edges, power = binned_power(signals)
    rows = pd.DataFrame({"run": 0, "frequency": [float(f"{each:.6g}") for each in edges], "power": power})
    return band_power(rows, len(signals), ["run"]).loc[0]


@pytest.mark.parametrize(
    ("cycles", "band", "width"),
    [(1, "low", 19), (19, "low", 19), (20, "high", 60), (79, "high", 60), (80, "very high", 421)],
)
def test_all_of_a_sinusoids_power_is_in_its_band(cycles, band, width):
    power = bands_of(torch.sin(2 * math.pi * cycles / 1000 * torch.arange(1000.0).double())[:, None])
    assert power[band] == pytest.approx(500 / width)
    assert power.drop(band).max() < 1e-12


def test_white_noise_has_power_one_in_every_band():
    assert bands_of(torch.randn(500, 400, generator=seeded())).tolist() == pytest.approx([1] * 3, abs=0.06)


@pytest.mark.parametrize("ema", [None, 0.9])
def test_the_filters_response_is_the_optimizers(ema):
    weight, period = torch.zeros(500, requires_grad=True), 256
    inner = torch.optim.SGD([weight], lr=1, momentum=0.8, dampening=0.8)
    optimizer, steps = BGFWrapper(inner, balance=0.3, window=10, ema=ema), []
    noise = torch.randn(period, len(weight), generator=seeded())
    for gradient in noise.repeat(2, 1):
        weight.data.zero_()
        weight.grad = gradient.clone()
        optimizer.step()
        steps.append(-weight.detach().clone())
    given, taken = (torch.fft.rfft(each, dim=0)[1:] for each in (noise, torch.stack(steps[-period:])))
    measured = (taken * given.conj()).sum(dim=1) / given.abs().square().sum(dim=1)
    frequencies = np.fft.rfftfreq(period)[1:]
    expected = bgf_response(frequencies, 0.3, 10, ema) * momentum_response(frequencies, 0.8)
    assert measured.numpy() == pytest.approx(expected, rel=0.03)
