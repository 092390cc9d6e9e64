"""Adds one store's finished runs to another."""

import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bgflab._checks import InputError
from bgflab.runs.files import StoreError, damaged, reporting
from bgflab.runs.identity import training_of
from bgflab.runs.store import Store


def merge(source: Path, target: Store) -> Counter[str]:
    """`source` is a store, or a zip file of one. Returns what `copy_runs` does."""
    source = source.expanduser()
    if source.is_dir():
        return _merge_all(Store(source), target)
    if not source.exists():
        raise InputError(f"there is no store or zip file at {source}")
    with tempfile.TemporaryDirectory() as unpacked, reporting("read", source):
        try:
            with zipfile.ZipFile(source) as zipped:
                zipped.extractall(unpacked)
        except zipfile.BadZipFile as error:
            raise damaged(source, error) from None
        # People zip a store's contents, or the folder itself.
        roots = [folder.parent for folder in Path(unpacked).rglob("runs") if "__MACOSX" not in folder.parts]
        if len(roots) != 1:
            raise StoreError(f"{source} holds {len(roots)} stores, and not one")
        return _merge_all(Store(roots[0]), target)


def _merge_all(source: Store, target: Store) -> Counter[str]:
    if not (source.root / "runs").is_dir():
        raise StoreError(f"{source.root} has no finished runs")
    return copy_runs(source, target, source.finished_ids())


def copy_runs(source: Store, target: Store, run_ids: Iterable[str], weights: bool = True) -> Counter[str]:
    """Never replaces a run. Counts those that were "new", the "same", and "different" ones of the same id."""
    counts: Counter[str] = Counter()
    for key in run_ids:
        record = source.record(key)
        own = target.record(key) if target.is_finished(key) else None
        if own and training_of(own) != training_of(record):
            counts["different"] += 1
            continue
        if weights and source.has_weights(key) and not (own and target.has_weights(key)):
            target.save_weights(key, source.weights(key))
        if (trace := source.trace(key)) and not target.trace(key):
            target.save_trace(key, trace)
        if own:
            tables = record["measurements"]
            target.save_measurements(
                own, {name: tables[name] for name in tables.keys() - own["measurements"].keys()}
            )
        else:
            target.save_record(record)
        counts["same" if own else "new"] += 1
    return counts
