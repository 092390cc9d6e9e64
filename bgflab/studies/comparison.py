"""`bgflab.compare`: any methods side by side, under the benchmark's seeds and budget."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from bgflab import plots
from bgflab._checks import InputError
from bgflab.analysis import mean_of, ranking
from bgflab.analysis.lengths import AccuracyByLength
from bgflab.runs.files import StoreError, write_bytes
from bgflab.runs.identity import run_id
from bgflab.runs.measurement import Measurement
from bgflab.runs.plan import Experiment, Plan
from bgflab.runs.recognition import recognised
from bgflab.runs.store import Store
from bgflab.runs.tables import StorePath, load_history, stored_records
from bgflab.runs.workers import Placement
from bgflab.studies import main_benchmark
from bgflab.studies.api import carry_out
from bgflab.studies.export import as_csv, as_latex
from bgflab.studies.matching import Entrant, matched
from bgflab.studies.tables import RESULTS, judged, taken, with_blind_by_length
from bgflab.studies.tuning import TUNED, equally_tuned
from bgflab.training.spec import RunSpec

_PARTS = ["task", "model", "optimizer"]


def _scores(runs: pd.DataFrame, reference: pd.DataFrame | None) -> dict[str, Any]:
    accuracy, gains, verdict = mean_of(runs["final_test_accuracy"]), pd.Series(dtype=float), "reference"
    if reference is not None:
        gains = runs["final_test_accuracy"] - reference["final_test_accuracy"]
        verdict = ranking(gains) if runs["fitted"].any() or reference["fitted"].any() else "unfitted"
        loser, winner = (runs, reference) if verdict == "worse" else (reference, runs)
        if (
            verdict in ("better", "worse")
            and loser["tuning"].iloc[0] == "fixed"
            and winner["tuning"].iloc[0] in TUNED
        ):
            verdict = "unequal tuning"
    gain = mean_of(gains)
    return {
        "lr": runs.reindex(columns=["optimizer_lr", "lr"]).astype(float).bfill(axis=1).iloc[0, 0],
        "tuning": runs["tuning"].iloc[0],
        "seeds": len(runs),
        **{name: int(runs[name].sum()) for name in ("diverged", "fitted", "solved")},
        "blind": runs["blind"].iloc[0],
        "accuracy": accuracy.value,
        "accuracy_low": max(accuracy.low, 0),
        "accuracy_high": min(accuracy.high, 1),
        "best_accuracy": runs["best_test_accuracy"].mean(),
        "gain": gain.value,
        "gain_low": gain.low,
        "gain_high": gain.high,
        "verdict": verdict,
    }


def _in_percent(value: float, low: float = math.nan, high: float = math.nan, sign: str = "") -> str:
    text, start, end = (f"{100 * each:{sign}.1f}".replace("-", "−") for each in (value, low, high))
    return "" if math.isnan(value) else text if math.isnan(low) else f"{text} ({start} to {end})"


class Comparison:
    """What `compare` returns. `runs` has a row for each run, and `table` one for each method on each task."""

    def __init__(
        self, runs: pd.DataFrame, history: pd.DataFrame, lengths: pd.DataFrame, scale: str, compared: str
    ) -> None:
        self.runs, self._history, self._lengths, self._scale = runs, history, lengths, scale
        self._method, self._cell = compared, [part for part in _PARTS if part != compared]
        rows = []
        for _, cell in runs.set_index("seed").groupby(self._cell, sort=False):
            methods = [each for _, each in cell.groupby(self._method, sort=False)]
            for place, each in enumerate(methods):
                names = dict(each[_PARTS].iloc[0]) | {"scale": scale, "steps": each["steps"].iloc[0]}
                rows.append(names | _scores(each, methods[0] if place else None))
        self.table = pd.DataFrame(rows)

    def learning_curves(self) -> Figure:
        """Training and test accuracy, with a line for each run."""
        curves = self._to_draw(self._history, "blind", "train_blind")
        return plots.learning_curves(curves, by="panel", title=f"At {self._scale} scale, one line per seed.")

    def accuracy_by_length(self) -> Figure:
        """Of the last step's models, with a line for each run that did not diverge."""
        title = f"The final models at {self._scale} scale, one line per seed."
        return plots.accuracy_by_length(self._to_draw(self._lengths), by="panel", title=title)

    def to_csv(self, path: StorePath | None = None) -> str:
        """`table` as text, which also goes to `path` if there is one."""
        return _written(as_csv(self.table), path)

    def to_latex(self, path: StorePath | None = None) -> str:
        """The table as it is shown, in a `tabular`, which also goes to `path` if there is one."""
        return _written(as_latex(self._shown()) + f"% {self._caption()}\n", path)

    def _to_draw(self, rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
        runs = self.runs[["run_id", "fitted", "train_length", "test_length", *columns]]
        panels = self.runs[self._cell].agg(", ".join, axis=1)
        methods = pd.Categorical(self.runs[self._method], self.runs[self._method].unique())
        table = runs.assign(panel=panels, optimizer=methods, line=range(len(runs))).merge(rows)
        # One run may stand under two labels.
        return table.assign(run_id=table["line"])

    def _shown(self) -> pd.DataFrame:
        rows = [
            {
                **{part: row[part] for part in _PARTS},
                "rate": f"{row['lr']:g} ({row['tuning']})",
                **{name: f"{row[name]} of {row['seeds']}" for name in ("diverged", "fitted", "solved")},
                "blind, %": _in_percent(row["blind"]),
                "last step, %": _in_percent(row["accuracy"], row["accuracy_low"], row["accuracy_high"]),
                "best step, %": _in_percent(row["best_accuracy"]),
                "gain, points": _in_percent(row["gain"], row["gain_low"], row["gain_high"], "+"),
                "verdict": row["verdict"],
            }
            for row in self.table.to_dict("records")
        ]
        return pd.DataFrame(rows).drop(columns=[] if self.table["diverged"].any() else "diverged")

    def _caption(self) -> str:
        steps = " or ".join(f"{each:,}" for each in self.runs["steps"].unique())
        stored = f"{self.runs['is_baseline'].sum()} of {len(self.runs)} runs are stored baselines"
        return f"Test accuracy after {steps} steps at {self._scale} scale, with 95% intervals. {stored}."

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


def _named_runs(entrants: Sequence[Entrant], run_ids: Iterable[str]) -> pd.DataFrame:
    """In the order in which the methods were given."""
    table = pd.DataFrame(
        {"run_id": key, **names, "seed": spec.protocol.seed, "tuning": tuning}
        for key, (spec, names, tuning, _) in zip(run_ids, entrants, strict=True)
    ).drop_duplicates()
    for _, row in table[table.duplicated([*_PARTS, "seed"])].iterrows():
        remedy = 'label models and optimizers as in {"label": method}, and set a task\'s name'
        raise InputError(f"two different runs are both {', '.join(row[_PARTS])}; {remedy}")
    return table


def _by_length(benchmark: Experiment, specs: Sequence[RunSpec], lengths: Any) -> Measurement:
    """The benchmark's own measurement, if it suits the runs' training and test lengths."""
    if lengths is None:
        usual = benchmark.specs[0].protocol
        pairs = {(spec.protocol.train_length, spec.protocol.test_length) for spec in specs}
        if pairs == {(usual.train_length, usual.test_length)}:
            return benchmark.measurements[0]
        lengths = [n for train, test in pairs for n in (-(-train // 2), train, (train + test) // 2, test)]
    checked = AccuracyByLength.checked({"lengths": lengths}, "compare").lengths
    return AccuracyByLength(lengths=tuple(sorted(set(checked))))


@dataclass(frozen=True)
class _Sources:
    """Where a comparison's runs come from."""

    store: StorePath
    baselines: StorePath | None
    placement: Placement
    progress: bool
    cuda_graphs: bool

    def obtain(self, experiment: Experiment) -> tuple[list[str], dict[str, StorePath]]:
        """Trains what neither store has. Returns each spec's id, and each id's store."""
        stores = [Store(each) for each in (self.baselines, self.store) if each is not None]
        specs = recognised(experiment.specs, stores, self.placement)
        plan = Plan(replace(experiment, specs=specs), stores[0])
        homes = dict.fromkeys(plan.specs, self.store)
        if self.baselines is not None:
            homes |= {key: self.baselines for key in plan.specs if plan.status(key) == "done"}
        if missing := [key for key, home in homes.items() if home is not self.baselines]:
            wanted = replace(experiment, specs=[plan.specs[key] for key in missing])
            try:
                carry_out(wanted, self.store, self.placement, self.progress, self.cuda_graphs)
            except RuntimeError as error:
                if all(map(Store(self.store).is_finished, missing)):
                    error.add_note(
                        "All runs are trained. If a model cannot take long inputs, pass lengths=[...]."
                    )
                raise
        return list(map(run_id, specs)), homes

    def fit(self, pilots: list[RunSpec]) -> list[tuple[float, float]]:
        """Training accuracy, and among equals the lower loss."""
        run_ids, homes = self.obtain(Experiment(pilots))
        records = (Store(homes[key]).record(key) for key in run_ids)
        return [
            (-1, 0)
            if each["summary"]["diverged"]
            else (each["summary"]["final_train_accuracy"], -each["history"]["train_loss"][-1])
            for each in records
        ]


def compare(
    task: Any,
    model: Any,
    optimizer: Any,
    *,
    store: StorePath,
    baselines: StorePath | None = RESULTS,
    scale: str = "laptop",
    lengths: Sequence[int] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | torch.device = "auto",
    progress: bool = True,
    cuda_graphs: bool = False,
    **settings: Any,
) -> Comparison:
    """Like `sweep`, but with the main benchmark's seeds, steps, sizes and rates at `scale` as defaults.

    Each optimizer is held against the first; or each model, if there is only one optimizer. Where only some
    have a tuned rate, all choose one in the same pilot. A setting applies to every method that takes it; for
    one alone, pass a pair such as `("adam", {"lr": 1e-3})`. A dict in place of a list gives them labels.

    Runs are read from `baselines`, by default the project's own results, or else trained into `store`.
    `lengths` are those to score the final models at. Baselines that were not scored so are trained again.
    """
    benchmark = main_benchmark.STUDY.at(scale)
    grid = matched(benchmark.scale, task, model, optimizer, settings)
    specs = [each.spec for each in grid.runs]
    _named_runs(grid.runs, map(run_id, specs))
    by_length = _by_length(benchmark, specs, lengths)
    experiment = Experiment(specs, (by_length,), scale=benchmark.scale)
    if baselines is not None and not Store(baselines).finished_ids():
        raise StoreError(f"there are no stored baselines at {Store(baselines).root}")
    with Placement.checked(specs, str(device), workers, scheduler, cuda_graphs) as placement:
        sources = _Sources(store, baselines, placement, progress, cuda_graphs)
        entrants = equally_tuned(grid, sources.fit)
        all_ids, homes = sources.obtain(replace(experiment, specs=[each.spec for each in entrants]))
    names = _named_runs(entrants, all_ids)
    names["is_baseline"] = [homes[key] is baselines for key in names["run_id"]]

    records: list[dict[str, Any]] = []
    curves, scores = [], []
    for _, part in names.groupby("is_baseline"):
        run_ids = list(part["run_id"].unique())
        source = homes[run_ids[0]]
        records += (found := list(stored_records(source, run_ids)))
        curves.append(load_history(source, run_ids))
        if not all(each["summary"]["diverged"] for each in found):
            scores.append(taken(source, by_length, run_ids).query("measured"))
    by_id = {key: each.spec for key, each in zip(all_ids, entrants, strict=True)}
    runs = names.merge(
        judged(records, by_id).drop(columns=[*_PARTS, "seed"]), on="run_id", suffixes=("", "_setting")
    )
    no_scores = pd.DataFrame(columns=["run_id", "length", "accuracy"])
    return Comparison(
        runs,
        pd.concat(curves, ignore_index=True),
        with_blind_by_length(pd.concat(scores or [no_scores]), by_id),
        benchmark.scale,
        grid.compared,
    )
