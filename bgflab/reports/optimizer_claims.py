"""What the paper claims about other optimizers, beside our estimates."""

import pandas as pd

from bgflab.analysis.statistics import mean_of, share_of
from bgflab.plots.style import METHODS
from bgflab.reports.cells import BEST, gains, three_views
from bgflab.reports.verdicts import Claim, counted
from bgflab.tasks.levels import PASS_MARK

RIVALS = {"adam": "Table 1", "sam": "Tables 2, A11", "swad": "Tables 2, A11", "lpf_sgd": "Tables 2, A11"}
RIVALS |= {"add": "Table A8", "adamw": "Table A9"}
"""With the paper's tables for each."""

_FLAT_SEEKERS = ["sam", "swad", "lpf_sgd"]


def _bgf_against(rival: str) -> str:
    return "bgf_decay" if rival == "adamw" else "bgf"


def duel(table: pd.DataFrame, rival: str) -> pd.DataFrame:
    """The rival's runs, and BGF's with the same weight decay."""
    return table[table["optimizer"].isin([rival, _bgf_against(rival)])]


def leads(table: pd.DataFrame, column: str, rival: str) -> "pd.Series[float]":
    """BGF's gain over the rival in each cell, in points."""
    return 100 * gains(table, column, of=_bgf_against(rival), over=rival)


def _gain_claim(
    text: str, source: str, theirs: "pd.Series[float]", best: "pd.Series[float]", last: "pd.Series[float]"
) -> Claim:
    gain, claimed = mean_of(best), theirs.mean()
    paper = f"{claimed:+.1f} points in {len(theirs)} of these cells ({source})"
    ours = f"{gain:+.1f} over {gain.units} cells; at the last step {mean_of(last):+.1f}"
    return Claim(text, paper, ours, gain, claimed=claimed if claimed > 0 else None)


def rival_claims(table: pd.DataFrame, paper: pd.DataFrame) -> list[Claim]:
    """Judged at the best step, as the paper does."""
    views, claims = three_views(paper, table).values(), []
    for rival, source in RIVALS.items():
        text = f"{METHODS[_bgf_against(rival)][0]} beats {METHODS[rival][0]}"
        claims.append(_gain_claim(text, source, *(leads(*view, rival) for view in views)))
    for rival in _FLAT_SEEKERS:
        behind = (100 * gains(*view, of="adam", over=rival) for view in views)
        claims.append(_gain_claim(f"{METHODS[rival][0]} falls behind Adam", RIVALS[rival], *behind))
    return claims


def momentum_claims(table: pd.DataFrame, paper: pd.DataFrame) -> list[Claim]:
    views = three_views(paper, table).values()
    ahead = (100 * gains(*view, ["model", "momentum"]) for view in views)
    claims = [_gain_claim("On Missing Duplicate, BGF beats Adam at the same momentum", "Table 3", *ahead)]
    for optimizer, solves, text in (
        ("adam", False, "Whatever its momentum, Adam mostly fails there"),
        ("bgf_ema", True, "BGF with an EMA mostly solves it"),
    ):
        theirs, ours = (
            (each[BEST][each["optimizer"] == optimizer] >= PASS_MARK) == solves for each in (paper, table)
        )
        share, published = share_of(ours), f"In {theirs.sum()} of {len(theirs)} cells (Table 3)"
        claims.append(Claim(text, published, counted(share, "runs"), share, null=0.5, claimed=theirs.mean()))
    return claims
