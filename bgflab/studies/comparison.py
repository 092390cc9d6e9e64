"""What `bgflab.compare` returns: tables, verdicts and figures."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bgflab import plots
from bgflab.analysis.statistics import Estimate, mean_of, ranking
from bgflab.runs.files import write_bytes
from bgflab.runs.tables import StorePath
from bgflab.studies.export import as_csv, as_latex
from bgflab.studies.protocols import PaperProtocol
from bgflab.studies.tuning import TUNED

_PARTS = ["task", "model", "optimizer"]


_BINS, _TITLE_WIDTH = 20, 48
_PEAKS = {"best_accuracy": "best step", "best_seed": "best seed", "median_seed": "median seed"}
OWN_COLUMNS = (
    *("scale", "lr", "tuning", "seeds", "fitted", "solved", "blind", "train_blind", "is_baseline", "verdict"),
    *("accuracy", "accuracy_low", "accuracy_high", "best_accuracy", "gain", "gain_low", "gain_high", "rate"),
    *("protocol", "score", "blind_score", "best_seed", "median_seed", "shorter", "is_tagger"),
)
"""A metric or measurement cannot have these names."""


def _gain_above_blind(
    runs: pd.DataFrame, reference: pd.DataFrame, protocol: PaperProtocol | None
) -> Estimate:
    score, blind = ("score", "blind_score") if protocol else ("final_test_accuracy", "blind")
    ours, theirs = (each[score].clip(lower=each[blind]) for each in (runs, reference))
    return mean_of(ours - theirs)


def _verdict(runs: pd.DataFrame, reference: pd.DataFrame, rank: str) -> str:
    if runs["is_tagger"].iloc[0] != reference["is_tagger"].iloc[0]:
        return "unequal answers"
    verdict = rank if runs["fitted"].any() or reference["fitted"].any() else "unfitted"
    loser, winner = (each["tuning"].iloc[0] for each in (runs, reference)[:: 1 if verdict == "worse" else -1])
    is_unfair = verdict in ("better", "worse") and loser == "fixed" and winner in TUNED
    return "unequal tuning" if is_unfair else verdict


def _scores(
    runs: pd.DataFrame, reference: pd.DataFrame | None, protocol: PaperProtocol | None
) -> dict[str, Any]:
    first, score = runs.iloc[0], "score" if protocol else "final_test_accuracy"
    gains = pd.Series(dtype=float) if reference is None else runs[score] - reference[score]
    accuracy, gain = mean_of(runs[score]), mean_of(gains)
    lowest = -1 if protocol and protocol.is_scaled else 0
    if protocol:
        by_seed = {
            "best_seed": runs[score].max(),
            "median_seed": runs[score].median(),
            "protocol": protocol.name,
            "shorter": protocol.shortfall(
                first["steps"], first["batch_size"] * first["accumulate"], first["train_length"]
            ),
        }
    return {
        "lr": runs.reindex(columns=["optimizer_lr", "lr"]).astype(float).bfill(axis=1).iloc[0, 0],
        "tuning": first["tuning"],
        "seeds": len(runs),
        **{name: int(runs[name].sum()) for name in ("diverged", "fitted", "solved")},
        "blind": first["blind_score" if protocol else "blind"],
        "accuracy": accuracy.value,
        "accuracy_low": max(accuracy.low, lowest),
        "accuracy_high": min(accuracy.high, 1),
        **(by_seed if protocol else {"best_accuracy": runs["best_test_accuracy"].mean()}),
        "gain": gain.value,
        "gain_low": max(gain.low, lowest - 1),
        "gain_high": min(gain.high, 1 - lowest),
    }


def _in_percent(value: float, low: float = math.nan, high: float = math.nan, sign: str = "") -> str:
    text, start, end = (f"{100 * each:{sign}.1f}".replace("-", "−") for each in (value, low, high))
    return "" if math.isnan(value) else text if math.isnan(low) else f"{text} ({start} to {end})"


@dataclass(eq=False, repr=False)
class Comparison:
    """What `compare` returns. `runs` has a row for each run, and `table` one for each method on each task."""

    runs: pd.DataFrame
    history: pd.DataFrame
    measurements: dict[str, pd.DataFrame]
    """The rows of each one that was asked for."""
    _lengths: pd.DataFrame
    _scale: str
    _method: str
    """Either "model" or "optimizer"."""
    _protocol: PaperProtocol | None
    _extras: Sequence[str]
    """The columns of `runs` that are the user's metrics and measurements."""

    def __post_init__(self) -> None:
        self._cell = [part for part in _PARTS if part != self._method]
        rows = []
        for _, cell in self.runs.set_index("seed").groupby(self._cell, sort=False):
            methods = [each for _, each in cell.groupby(self._method, sort=False)]
            first, *others = methods
            ranks = ranking([_gain_above_blind(each, first, self._protocol) for each in others])
            verdicts = ["reference", *map(_verdict, others, itertools.repeat(first), ranks)]
            for each, verdict in zip(methods, verdicts, strict=True):
                names = dict(each[_PARTS].iloc[0]) | {"scale": self._scale, "steps": each["steps"].iloc[0]}
                extras = {name: each[name].astype(float).mean() for name in self._extras}
                scores = _scores(each, None if each is first else first, self._protocol)
                rows.append(names | scores | {"verdict": verdict} | extras)
        self.table = pd.DataFrame(rows)

    def learning_curves(self) -> Figure:
        """Training and test accuracy, with a line for each run."""
        curves = self._to_draw(self.history, "blind", "train_blind")
        return plots.learning_curves(curves, by="panel", title=f"At {self._scale} scale, one line per seed.")

    def accuracy_by_length(self) -> Figure:
        """Of the last step's models, with a line for each run that did not diverge."""
        title = f"The final models at {self._scale} scale, one line per seed."
        rows = self._lengths
        if self._protocol and len(rows):
            # One length has too few examples for a readable line.
            groups = rows.groupby(["run_id", pd.cut(rows["length"], _BINS)], observed=True)
            rows = groups[["length", "accuracy", "blind"]].mean().reset_index("run_id")
        return plots.accuracy_by_length(self._to_draw(rows), by="panel", title=title)

    def to_csv(self, path: StorePath | None = None) -> str:
        """`table` as text, which also goes to `path` if there is one."""
        return _written(as_csv(self.table), path)

    def to_latex(self, path: StorePath | None = None) -> str:
        """The table as it is shown, in a `tabular`, which also goes to `path` if there is one."""
        return _written(as_latex(self._shown()) + f"% {self._caption()}\n", path)

    def _to_draw(self, rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
        runs = self.runs[["run_id", "fitted", "min_length", "train_length", "test_length", *columns]]
        panels = [textwrap.fill(", ".join(each), _TITLE_WIDTH) for each in self.runs[self._cell].to_numpy()]
        methods = pd.Categorical(self.runs[self._method], self.runs[self._method].unique())
        table = runs.assign(panel=panels, optimizer=methods, line=range(len(runs))).merge(rows)
        # One run may stand under two labels.
        return table.assign(run_id=table["line"])

    def _shown(self) -> pd.DataFrame:
        mean = "mean, %" if self._protocol else "last step, %"
        rows = [
            {
                **{part: row[part] for part in _PARTS},
                "rate": f"{row['lr']:g} ({row['tuning']})",
                **{name: f"{row[name]} of {row['seeds']}" for name in ("diverged", "fitted", "solved")},
                "blind, %": _in_percent(row["blind"]),
                mean: _in_percent(row["accuracy"], row["accuracy_low"], row["accuracy_high"]),
                **{
                    f"{name}, %": _in_percent(row[column]) for column, name in _PEAKS.items() if column in row
                },
                "gain, points": _in_percent(row["gain"], row["gain_low"], row["gain_high"], "+"),
                "verdict": row["verdict"],
                **{name: f"{row[name]:.4g}" for name in self._extras},
            }
            for row in self.table.to_dict("records")
        ]
        return pd.DataFrame(rows).drop(columns=[] if self.table["diverged"].any() else "diverged")

    def _caption(self) -> str:
        steps = " or ".join(f"{each:,}" for each in self.runs["steps"].unique())
        stored = f"{self.runs['is_baseline'].sum()} of {len(self.runs)} runs are stored baselines"
        score = self._protocol.description if self._protocol else "Test accuracy"
        sentences = [f"{score} after {steps} steps at {self._scale} scale, with 95% intervals", stored]
        if self._protocol and (shortfalls := [each for each in self.table["shorter"].unique() if each]):
            sentences.append(f"Training was shorter than that paper's: {'; '.join(shortfalls)}")
        if (self.table["verdict"] == "unequal answers").any():
            sentences.append(
                "One model answers as it reads, and another after seeing the whole input. "
                "For one problem, pass answers='aligned' and causal models"
            )
        return ". ".join(sentences) + "."

    def __repr__(self) -> str:
        return f"{self._shown().to_string(index=False)}\n{self._caption()}"

    def _repr_html_(self) -> str:
        # These classes keep Jupyter from reading a dollar sign in a name as mathematics.
        table = self._shown().to_html(index=False, classes="tex2jax_ignore mathjax_ignore")
        return f"{table}<p>{self._caption()}</p>"


def _written(text: str, path: StorePath | None) -> str:
    if path is not None:
        write_bytes(Path(path).expanduser(), text.encode())
    return text
