"""The rules that turn an interval into a verdict, and the table that closes a notebook."""

from numpy.typing import ArrayLike

from bgflab.analysis.statistics import Estimate, Share, mean_of

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "Reproduced", "Not reproduced", "Inconclusive"


def verdict(estimate: Estimate, *, null: float = 0, claimed: float | None = None) -> str:
    """On a claim that the truth lies above `null`, and at `claimed` if the paper gives a figure.

    An interval wholly above `null` reproduces it. One that reaches `null` does not, if it also lies wholly
    below the paper's figure, or below `null` where there is none. Anything else is inconclusive.
    """
    if estimate.low > null:
        return REPRODUCED
    bar = null if claimed is None else max(claimed, null)
    return NOT_REPRODUCED if estimate.high < bar else INCONCLUSIVE


def ranking(gains: ArrayLike) -> str:
    """What a method's gains over another, one for each seed, say about it."""
    gain = mean_of(gains)
    # On two seeds, all-or-nothing outcomes would tell a method from itself one time in eight.
    if gain.units < 3:
        return "too few seeds"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"


class Verdicts:
    """`rows` has each claim, the paper's figure, ours and the verdict. Jupyter shows them as a table."""

    def __init__(self, scale: str) -> None:
        self._scale = scale
        self.rows: list[tuple[str, str, str, str]] = []

    def add(
        self,
        claim: str,
        paper: str,
        estimate: Estimate,
        units: str = "cells",
        *,
        claimed: float | None = None,
        null: float | None = None,
        form: str = "+.1f",
        note: str = "",
    ) -> None:
        """Unless `null` is given, the claim is that a mean lies above 0, or a share above one half."""
        if isinstance(estimate, Share):
            ours, usual = estimate.counted(units), 0.5
        else:
            ours, usual = f"{estimate:{form}}" + f" over {estimate.units} {units}" * bool(estimate.units), 0
        outcome = verdict(estimate, null=usual if null is None else null, claimed=claimed)
        self.rows.append((claim, paper, f"{ours}; {note}" if note else ours, outcome))

    def observe(self, claim: str, paper: str, ours: str, appears: bool) -> None:
        """For a phenomenon that one run shows or does not."""
        self.rows.append((claim, paper, ours, REPRODUCED if appears else NOT_REPRODUCED))

    def _repr_markdown_(self) -> str:
        rows = [("The claim", "The paper", f"Ours, at {self._scale} scale", "Verdict"), ("---",) * 4]
        rows += [(*row[:3], f"**{row[3]}**") for row in self.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    __repr__ = _repr_markdown_
