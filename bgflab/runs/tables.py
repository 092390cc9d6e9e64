"""A store's contents as tidy DataFrames."""

import os
from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from bgflab._checks import InputError, fold, unknown
from bgflab.runs.files import StoreError
from bgflab.runs.grid import OTHER_FAMILIES, USUAL
from bgflab.runs.identity import OMITTED
from bgflab.runs.measurement import SOURCE
from bgflab.runs.store import Store
from bgflab.training.result import CURVES, SUMMARY

StorePath = str | os.PathLike[str]
Part = tuple[str, dict[str, list[Any]]]
"""A run's id, and columns of its rows."""

_LEADING = ("run_id", "task", "model", "hidden_size", "optimizer", "seed", "steps")
_NULLABLE = (
    "final_test_accuracy",
    "best_test_accuracy",
    "final_train_accuracy",
    "steps_to_90",
    "steps_to_95",
    "diverged_at",
)


def stored_records(
    path: StorePath, run_ids: str | Iterable[str] | None, measurements: bool = False
) -> Iterator[dict[str, Any]]:
    store = Store(path)
    if not store.root.is_dir():
        raise StoreError(f"there is no store at {store.root}")
    if run_ids is None:
        run_ids = store.finished_ids()
    for run_id in [run_ids] if isinstance(run_ids, str) else run_ids:
        if not store.is_finished(run_id):
            raise StoreError(f"{store.root} has no finished run {run_id}")
        yield store.record(run_id, measurements=measurements)


def complete_settings(record: dict[str, Any]) -> dict[str, Any]:
    """A run stored before a setting existed had the value that ids leave out."""
    settings = record["settings"]
    family = next((each for each in OTHER_FAMILIES if each.model_name == settings["model"]), USUAL)
    general = {key: value for key, value in OMITTED[family.protocol_name].items() if key in family.settings}
    parts = (
        OMITTED.get(settings[role], {}) for role in ("model", "optimizer") if role not in record["own_parts"]
    )
    omitted = ChainMap(general, *parts)
    return settings | {name: value for name, value in omitted.items() if name not in settings}


def load(store: StorePath) -> pd.DataFrame:
    """One row per finished run: its id, its results, every setting, and where it ran.

    `first_study` and `first_scale` name the sweep that trained it. For a study's runs, use `studies.load`.
    """
    return load_runs(store, None)


def load_runs(store: StorePath, run_ids: Iterable[str] | None) -> pd.DataFrame:
    return runs_table(stored_records(store, run_ids))


def runs_table(records: Iterable[dict[str, Any]]) -> pd.DataFrame:
    rows = [
        complete_settings(record)
        | record["summary"]
        | record["provenance"]
        | _last_metrics(record)
        | {f"{role}_version": version for role, version in record["own_parts"].items()}
        | {key: record.get(key) for key in ("run_id", "first_study", "first_scale")}
        for record in records
    ]
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys([*_LEADING, *SUMMARY, *table.columns])))
    # The copy joins the columns' blocks, of which pandas would warn.
    table = table.astype(dict.fromkeys(_NULLABLE, float)).copy()
    return table.sort_values(["task", "model", "optimizer", "seed", "run_id"], ignore_index=True)


def _last_metrics(record: dict[str, Any]) -> dict[str, Any]:
    has_any = record["settings"].get("metrics") and not record["summary"]["diverged"]
    return {name: values[-1] for name, values in record["history"].items() if has_any and name not in CURVES}


def _long_table(parts: Iterable[Part], columns: Iterable[str] = ()) -> pd.DataFrame:
    """A column that some runs lack is NaN for them."""
    merged: dict[str, list[Any]] = {name: [] for name in ("run_id", *columns)}
    for run_id, part in parts:
        start, count = len(merged["run_id"]), len(next(iter(part.values())))
        merged |= {name: [None] * start for name in part if name not in merged}
        for name, values in merged.items():
            values += [run_id] * count if name == "run_id" else part.get(name, [None] * count)
    return pd.DataFrame(merged).astype({"run_id": str})


def load_history(store: StorePath, run_ids: str | Iterable[str] | None = None) -> pd.DataFrame:
    """The curves of these runs, or of all: a row per run and evaluation."""
    table = _long_table(
        ((record["run_id"], record["history"]) for record in stored_records(store, run_ids)), CURVES
    )
    return table.astype(dict.fromkeys(table.columns.drop(["run_id", "step"]), float))


def load_measurement(store: StorePath, name: str, run_ids: str | Iterable[str] | None = None) -> pd.DataFrame:
    """A measurement's rows for those of these runs, or of all, that have it.

    The column `options` tells apart measurements of one name that were taken with different options.
    """
    parts, names = [], set()
    for record in stored_records(store, run_ids, measurements=True):
        for key, table in record["measurements"].items():
            stored_name, _, options = key.partition(" ")
            names.add(stored_name)
            table.pop(SOURCE, None)
            if fold(stored_name) == fold(name) and table:
                parts.append(
                    (record["run_id"], table | {"options": [options] * len(next(iter(table.values())))})
                )
    if not names:
        raise InputError(f"these runs in {store} have no measurements")
    if fold(name) not in map(fold, names):
        raise unknown("measurement", name, sorted(names))
    return _long_table(_with_dropped_runs(parts) if fold(name) == fold("extreme_length") else parts)


def _with_dropped_runs(parts: list[Part]) -> Iterator[Part]:
    """A run that failed is not followed further. Left out, it would raise the mean, so it keeps its score."""
    lengths = sorted({length for _, part in parts for length in part["length"]})
    for run_id, part in parts:
        later = [length for length in lengths if length > part["length"][-1]]
        added = {name: column[-1:] * len(later) for name, column in part.items()}
        added |= {"length": later, "examples": [0] * len(later)}
        flags = [True] * len(part["length"]) + [False] * len(later)
        yield run_id, {name: part[name] + added[name] for name in part} | {"measured": flags}
