"""The table that closes a notebook."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from bgflab.analysis.statistics import Estimate, verdict


class Claim(NamedTuple):
    """That some quantity lies above `null`. `claimed` is the paper's value of it, if it gives one."""

    text: str
    paper: str
    ours: str
    estimate: Estimate
    null: float = 0
    claimed: float | None = None


def observed(text: str, paper: str, ours: str, appears: bool) -> Claim:
    """A phenomenon that one run shows or does not."""
    return Claim(text, paper, ours, Estimate(appears, appears, appears, 1, math.nan), claimed=1)


def counted(share: Estimate, units: str = "") -> str:
    """As in "3 of 10 seeds (7% to 65%)"."""
    if not share.units:
        return "no data"
    count = f"{round(share.value * share.units)} of {share.units} {units}".strip()
    return f"{count} ({share.low:.0%} to {share.high:.0%})"


class Verdicts:
    """Shown as Markdown in a notebook, and as the same text elsewhere."""

    def __init__(self, scale: str, claims: Iterable[Claim]) -> None:
        self._scale, self._claims = scale, list(claims)

    def _repr_markdown_(self) -> str:
        rows = [("The claim", "The paper", f"Ours, at {self._scale} scale", "Verdict"), ("---",) * 4]
        for claim in self._claims:
            outcome = verdict(claim.estimate, null=claim.null, claimed=claim.claimed)
            rows.append((claim.text, claim.paper, claim.ours, f"**{outcome}**"))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    __repr__ = _repr_markdown_
