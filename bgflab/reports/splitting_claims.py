"""The paper's claims about single runs and their spectra."""

from bgflab.analysis.shift import RecordedRun
from bgflab.analysis.statistics import Estimate
from bgflab.reports.verdicts import Claim, observed


def split_claim(subject: str, paper: str, run: RecordedRun) -> Claim:
    phases = run.phases
    ours = "Never fits"
    if phases:
        ours = f"Fits at step {phases.fitted_at:,}, then gains {100 * phases.late_gain:.0f} points"
    return observed(f"{subject} fits first and generalises later", paper, ours, run.splits)


def _rise_claim(text: str, paper: str, run: RecordedRun, rise: Estimate) -> Claim:
    if not (run.splits and run.is_divided_by_fit):
        return observed(text, paper, "No generalisation phase to measure", False)
    return Claim(text, paper, f"By {rise:+.2f}", rise)


def shift_claim(whose: str, paper: str, run: RecordedRun) -> Claim:
    return _rise_claim(f"{whose} low band rises after the fit", paper, run, run.rise(run.low_power()))


def depth_claim(paper: str, run: RecordedRun) -> Claim:
    first, last = (run.low_power(each) for each in (run.tensors[0], run.tensors[-1]))
    text = "Its low band rises more in the first layer than in the last"
    return _rise_claim(text, paper, run, run.rise(first - last))
