"""What the paper claims about the main benchmark, beside our estimates."""

import pandas as pd

from bgflab.analysis.statistics import mean_of, share_of
from bgflab.reports.cells import BEST, CELL, LAST, TRAIN, gains, in_fitted_cells, side_by_side, wins_among
from bgflab.reports.speed import head_starts, spreads
from bgflab.reports.verdicts import Claim, counted
from bgflab.tasks.levels import PASS_MARK

_NEARLY_PERFECT = 0.95


def accuracy_claims(table: pd.DataFrame, paper: pd.DataFrame) -> list[Claim]:
    published = 100 * gains(paper, BEST)
    best, last = (100 * gains(table, BEST)), (100 * gains(in_fitted_cells(table), LAST))
    gain, fitted_gain, wins, fitted_wins = mean_of(best), mean_of(last), wins_among(best), wins_among(last)
    positioned = [each[each["model"] != "transformer_none"] for each in (paper, table)]
    their_fit, fit = (mean_of(each.groupby(CELL)[TRAIN].mean()) for each in positioned)
    their_gain, their_wins = published.mean(), wins_among(published)
    return [
        Claim(
            "BGF raises test accuracy on average",
            f"{their_gain:+.1f} points at the best step (Table 1)",
            f"{gain:+.1f} points at the best step",
            gain,
            claimed=their_gain,
        ),
        Claim(
            "It does so at the last step, in fitted cells",
            "Not reported; held to the same figure",
            f"{fitted_gain:+.1f} points over {fitted_gain.units} cells",
            fitted_gain,
            claimed=their_gain,
        ),
        Claim(
            "BGF wins more cells than it loses",
            counted(their_wins, "untied cells"),
            counted(wins, "untied cells at the best step"),
            wins,
            null=0.5,
            claimed=their_wins.value,
        ),
        Claim(
            "It does so at the last step, in fitted cells",
            "Not reported; held to the same figure",
            counted(fitted_wins, "untied cells"),
            fitted_wins,
            null=0.5,
            claimed=their_wins.value,
        ),
        Claim(
            f"Models that see positions fit the training lengths to over {_NEARLY_PERFECT:.0%}",
            f"{their_fit.value:.0%} (Table A10)",
            f"{fit:.0%}",
            fit,
            null=_NEARLY_PERFECT,
        ),
    ]


def speed_claims(table: pd.DataFrame, paper: pd.DataFrame) -> list[Claim]:
    speed = mean_of(head_starts(table, "steps_to_90"))
    found = spreads(table, "steps_to_90").dropna()
    steadier = wins_among(found["adam"] - found["bgf"])
    return [
        Claim(
            "BGF reaches 90% in fewer steps",
            "Above 0 for most tasks (Figure 5)",
            f"{speed:+.2f} over {speed.units} cells",
            speed,
        ),
        Claim(
            "Its steps to 90% vary less between seeds",
            f"For {(paper['bgf'] < paper['adam']).sum()} of {len(paper)} kinds of model (Table 4)",
            counted(steadier, "untied cells"),
            steadier,
            null=0.5,
        ),
    ]


def rnn_claims(table: pd.DataFrame, published: pd.DataFrame) -> list[Claim]:
    paper = side_by_side(published, BEST).loc["missing_duplicate"].loc["rnn"]
    reached = (table[BEST] >= PASS_MARK).groupby(table["optimizer"])
    bgf, adam = share_of(reached.get_group("bgf")), share_of(~reached.get_group("adam"))
    within = f"seeds within {table['steps'].max():,} steps"
    return [
        Claim(
            "At the paper's settings, most RNNs solve Missing Duplicate under BGF",
            f"{paper['bgf']:.0%} accuracy within 100,000 steps",
            counted(bgf, within),
            bgf,
            null=0.5,
        ),
        Claim(
            "Under Adam, most do not",
            f"{paper['adam']:.0%} accuracy within 100,000 steps",
            counted(adam, within),
            adam,
            null=0.5,
        ),
    ]
