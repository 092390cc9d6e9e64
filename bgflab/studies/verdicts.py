"""The one rule that turns runs and an interval into a verdict, and the tables that close a notebook."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bgflab.analysis.statistics import CONFIDENCE, Estimate, Share, holm
from bgflab.studies.duel import BEST, LAST, Duel

REPRODUCED, SMALLER, NOT_REPRODUCED = "Reproduced", "Reproduced, but smaller", "Not reproduced"
INCONCLUSIVE, NOT_TESTED = "Inconclusive", "Not tested"
YES, NO, LEVEL, UNCLEAR = "Yes", "No", "No difference", "Unclear"

# Less than the BGF paper's mean gain, and on so many units that they do not all miss a rare jump.
NARROW_POINTS, FEWEST_FOR_LEVEL = 3, 20

COSTS = pd.read_csv(Path(__file__).with_name("costs.csv"), index_col="name")
"""The runs that would test a claim. Their hours are from `--dry-run`, on one core of an AMD EPYC."""


@dataclass(frozen=True, kw_only=True)
class Claim:
    """That a mean lies above 0, or a share above one half."""

    text: str
    estimate: Estimate
    runs: pd.DataFrame
    """The rows of `studies.load` that the estimate rests on."""
    units: str = "seeds"
    paper: str | None = None
    """What the paper reports. Without that, the question is our own."""
    claimed: float = math.nan
    """The paper's figure on the estimate's scale. If it is no gain, the question is our own too."""
    narrow: float = 0
    form: str = "+.1f"
    note: str = ""
    needs: str
    main: bool = False
    """Whether the README repeats it."""

    @property
    def neutral(self) -> float:
        return 0.5 if isinstance(self.estimate, Share) else 0

    @property
    def is_papers(self) -> bool:
        return self.paper is not None and not self.claimed <= self.neutral

    @property
    def has_evidence(self) -> bool:
        return bool(self.estimate.units and self.runs[["complete", "learned"]].all(axis=None))

    @property
    def is_tested(self) -> bool:
        return self.is_papers and self.has_evidence and bool(self.runs["paper_size"].all())

    def shown_at(self, confidence: float) -> str | None:
        """A verdict if it is tested, and otherwise a finding."""
        low, high = self.estimate.interval(confidence)
        if self.is_tested:
            if low > self.neutral:
                # By the plain interval, since a wider one would turn a shortfall into a full success.
                return SMALLER if self.estimate.high < self.claimed else REPRODUCED
            return NOT_REPRODUCED if high < self.neutral or high < self.claimed else None
        if low > self.neutral or high < self.neutral:
            return YES if low > self.neutral else NO
        return LEVEL if max(-low, high) < self.narrow and self.estimate.units >= FEWEST_FOR_LEVEL else None

    @property
    def effect(self) -> str:
        estimate, runs = self.estimate, self.runs
        if not self.has_evidence:
            if runs.empty or not runs["complete"].all():
                return "Runs are missing"
            return f"No {self.units}" if runs["learned"].all() else "Too few runs fit"
        if isinstance(estimate, Share):
            return estimate.counted(self.units)
        units = self.units.removesuffix("s" * (estimate.units == 1))
        return f"{estimate:{self.form}} over {estimate.units} {units}"

    @property
    def ours(self) -> str:
        """The effect, and what it rests on."""
        if not self.has_evidence:
            return self.effect
        steps = " to ".join(f"{each:,}" for each in dict.fromkeys(self.runs["steps"].agg(["min", "max"])))
        setting = f"{steps} steps" if self.runs["paper_size"].all() else "small models"
        return "; ".join(filter(None, [self.effect, self.note, setting]))


def _markdown(heading: str, columns: list[str], rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows)]
    return [heading, "\n".join(lines)] * bool(rows)


def what_it_takes(needs: str) -> str:
    command, runs, hours = COSTS.loc[needs]
    return f"`{command}` ({runs:,} runs, about {hours:,} core-hours in all)"


class Verdicts:
    """A notebook's claims, shown as tables in Jupyter. `needs` is the row of `COSTS` that would test them."""

    def __init__(self, needs: str) -> None:
        self._needs = needs
        self.claims: list[Claim] = []

    def add(self, text: str, estimate: Estimate, runs: pd.DataFrame, **more: Any) -> None:
        """`more` has the other fields of a `Claim`."""
        more.setdefault("needs", self._needs)
        self.claims.append(Claim(text=text, estimate=estimate, runs=runs, **more))

    def add_duel(
        self,
        text: str,
        duel: Duel,
        table: pd.DataFrame | None = None,
        source: str = "",
        score: str = BEST,
        **more: Any,
    ) -> None:
        """That the first side is ahead. `table` has the paper's scores in the claim's cells."""
        runs = duel.evidence
        if table is not None:
            if not duel.covers(table):
                runs = runs.assign(complete=False)
            if not math.isnan((theirs := duel.published(table))[0]):
                whole, above_blind = (f"{each:+z.1f}" for each in theirs)
                floored = f", {above_blind} above the blind guess" * (whole != above_blind)
                more |= {"paper": f"{whole} points{floored} ({source})", "claimed": theirs[1]}
        note = f"{duel.gain(LAST).value:+z.1f} at the last step" * (score == BEST)
        more |= {"units": duel.units, "narrow": NARROW_POINTS, "form": "+z.1f", "note": note}
        self.add(text, duel.gain(score), runs, **more)

    def _corrected(self, are_tested: bool) -> dict[int, str]:
        """The verdicts are one family, and the findings another."""
        claims = {
            place: each
            for place, each in enumerate(self.claims)
            if each.has_evidence and each.is_tested == are_tested
        }
        family = {place: each.shown_at for place, each in claims.items() if not math.isnan(each.estimate.low)}
        shown = dict(zip(family, holm(list(family.values())), strict=True))
        otherwise = INCONCLUSIVE if are_tested else UNCLEAR
        return {
            place: shown.get(place) or otherwise + " once corrected" * bool(each.shown_at(CONFIDENCE))
            for place, each in claims.items()
        }

    @property
    def rows(self) -> list[dict[str, Any]]:
        """Only a paper's claim has a `verdict`, and only one that is not tested or our own a `finding`."""
        verdicts, findings = self._corrected(True), self._corrected(False)
        return [
            {
                "claim": each.text,
                "paper": each.paper or "",
                "effect": each.effect,
                "ours": each.ours,
                "verdict": verdicts.get(place, NOT_TESTED * each.is_papers),
                "finding": findings.get(place, ""),
                "needs": each.needs,
                "main": each.main,
            }
            for place, each in enumerate(self.claims)
        ]

    def _repr_markdown_(self) -> tuple[str, dict[str, Any]]:
        """The metadata has the rows that the README repeats."""
        rows = self.rows

        def cells(row: dict[str, Any], last: str) -> list[str]:
            return [row["claim"], row["paper"], row["ours"], row[last] and f"**{row[last]}**"]

        tested = [cells(row, "verdict") for row in rows if row["verdict"] not in ("", NOT_TESTED)]
        parts = _markdown("**At the paper's model size**", ["Claim", "The paper", "Ours", "Verdict"], tested)
        untested = [row for row in rows if row["verdict"] == NOT_TESTED]
        for needs in dict.fromkeys(row["needs"] for row in untested):
            heading = f"**{NOT_TESTED}.** That takes {what_it_takes(needs)}."
            waiting = [cells(row, "finding") for row in untested if row["needs"] == needs]
            parts += _markdown(heading, ["Claim", "The paper", "So far", "True there?"], waiting)
        own = [cells(row, "finding") for row in rows if not row["verdict"]]
        parts += _markdown("**Not claimed by the paper**", ["Statement", "The paper", "Ours", "True?"], own)
        return "\n\n".join(parts), {"main_rows": [row for row in rows if row["main"]]}

    def __repr__(self) -> str:
        return self._repr_markdown_()[0]
