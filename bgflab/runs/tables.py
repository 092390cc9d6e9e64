"""A store's contents as tidy DataFrames."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from torch import nn

from bgflab._checks import InputError, fold, unknown
from bgflab.runs import archive
from bgflab.runs.files import StoreError
from bgflab.runs.store import Store
from bgflab.training.curriculum import spec as curriculum
from bgflab.training.grid import describe
from bgflab.training.result import CURVES, SUMMARY
from bgflab.training.spec import Protocol

StorePath = str | os.PathLike[str]

_LEADING = ("run_id", "task", "model", "hidden_size", "optimizer", "seed", "steps")
_DEFAULTS = dict(Protocol())
_SUDOKU_DEFAULTS = {name: dict(curriculum.Curriculum())[name] for name in curriculum.SETTINGS}
_NULLABLE = (
    "final_test_accuracy",
    "best_test_accuracy",
    "final_train_accuracy",
    "steps_to_90",
    "steps_to_95",
    "diverged_at",
)


def _records(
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


def _complete_settings(record: dict[str, Any]) -> dict[str, Any]:
    """A run stored before a setting existed had its default."""
    settings = record["settings"]
    defaults = _SUDOKU_DEFAULTS if settings.get("model") == curriculum.SUDOKU_MODEL.name else _DEFAULTS
    return settings | {name: value for name, value in defaults.items() if name not in settings}


def load(store: StorePath) -> pd.DataFrame:
    """One row per finished run: its id, its results, every setting, and where it ran.

    `first_study` and `first_scale` name the sweep that trained it. For a study's runs, use `studies.load`.
    """
    return load_runs(store, None)


def load_runs(store: StorePath, run_ids: Iterable[str] | None) -> pd.DataFrame:
    rows = [
        _complete_settings(record)
        | record["summary"]
        | record["provenance"]
        | {key: record.get(key) for key in ("run_id", "first_study", "first_scale")}
        for record in _records(store, run_ids)
    ]
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys([*_LEADING, *SUMMARY, *table.columns])))
    table = table.astype(dict.fromkeys(_NULLABLE, float))
    return table.sort_values(["task", "model", "optimizer", "seed", "run_id"], ignore_index=True)


def _long_table(
    parts: Iterable[tuple[str, dict[str, list[Any]]]], columns: Iterable[str] = ()
) -> pd.DataFrame:
    """A column that some runs lack is NaN for them."""
    merged: dict[str, list[Any]] = {name: [] for name in ("run_id", *columns)}
    for run_id, part in parts:
        start, count = len(merged["run_id"]), len(next(iter(part.values())))
        merged |= {name: [None] * start for name in part if name not in merged}
        for name, values in merged.items():
            values += [run_id] * count if name == "run_id" else part.get(name, [None] * count)
    return pd.DataFrame(merged)


def load_history(store: StorePath, run_ids: str | Iterable[str] | None = None) -> pd.DataFrame:
    """The curves of these runs, or of all: a row per run and evaluation."""
    table = _long_table(
        ((record["run_id"], record["history"]) for record in _records(store, run_ids)), CURVES
    )
    return table.astype(dict.fromkeys(table.columns.drop(["run_id", "step"]), float))


def load_measurement(store: StorePath, name: str, run_ids: str | Iterable[str] | None = None) -> pd.DataFrame:
    """A measurement's rows for those of these runs, or of all, that have it.

    The column `options` tells apart measurements of one name that were taken with different options.
    """
    parts, names = [], set()
    for record in _records(store, run_ids, measurements=True):
        for key, table in record["measurements"].items():
            stored_name, _, options = key.partition(" ")
            names.add(stored_name)
            if fold(stored_name) == fold(name) and table:
                parts.append(
                    (record["run_id"], table | {"options": [options] * len(next(iter(table.values())))})
                )
    if not names:
        raise InputError(f"these runs in {store} have no measurements")
    if fold(name) not in map(fold, names):
        raise unknown("measurement", name, sorted(names))
    return _long_table(parts)


def load_model(
    store: StorePath, run_id: str, *, task: Any = None, model: Any = None, **own_settings: Any
) -> nn.Module:
    """A stored run's final model, on the CPU and in evaluation mode.

    A store never causes code to be imported, so for a run of your own task or model, pass that here too,
    and any of the model's settings that JSON cannot hold.
    """
    (record,) = _records(store, run_id)
    stored = _complete_settings(record)
    keys = ("task", "model", "confound", "confound_rate", *record["model_settings"])
    settings = {key: stored[key] for key in keys if key in stored}
    for role, given in (("task", task), ("model", model)):
        if given is not None:
            settings[role] = given
        elif role in record["own_parts"] or ":" in str(settings[role]):
            raise InputError(f"run {run_id} used your own {role}, {settings[role]}; pass it as {role}=")
    for name in set(record.get("own_settings", ())) - own_settings.keys():
        raise InputError(f"run {run_id} used an object of yours, {settings[name]}; pass it as {name}=")
    if not Store(store).has_weights(run_id):
        raise StoreError(f"{store} does not keep the weights of run {run_id}")
    built = describe(**settings | own_settings).build_model()
    built.load_state_dict(archive.unpack(Store(store).weights(run_id)))
    return built.eval()
