"""A run's id: a hash of everything that decides its result."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

from bgflab._checks import Component, Options
from bgflab.runs.grid import family_of
from bgflab.training.fingerprint import fingerprint
from bgflab.training.spec import RunSpec

OMITTED: dict[str, dict[str, Any]] = json.loads(Path(__file__).with_name("omitted.json").read_bytes())
"""The values that ids leave out. They never change, which leaves the defaults free to.

A new setting is listed with the value that gives the old behaviour, so that it changes no id.
"""
STEM = 10
"""An id's digits that come from settings and code. For a user's code, the others come from its behaviour."""


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def stated(options: Options, owner: str) -> dict[str, Any]:
    """The settings that an id includes."""
    omitted, values = OMITTED.get(owner, {}), options.model_dump(mode="json")
    return {name: value for name, value in values.items() if name not in omitted or value != omitted[name]}


def run_id(spec: RunSpec) -> str:
    whole = short_hash(
        {
            "task": [spec.task.name, spec.task_fingerprint],
            "model": _part(spec.architecture, spec.model_options),
            "optimizer": _part(spec.method, spec.method_options),
            "protocol": stated(spec.protocol, family_of(spec).protocol_name),
        }
    )
    return whole[:STEM] + (spec.id_ending or whole[STEM:])


def _part(part: Component, options: Options) -> list[Any]:
    if part.fingerprint:
        return [part.name, part.fingerprint, fingerprint(sorted(options))]
    return [part.name, stated(options, part.name)]


def training_of(record: dict[str, Any]) -> str:
    """Tells apart two trainings of one run that rounded differently, as they do on two machines."""
    last_row = {name: column[-1:] for name, column in record["history"].items()}
    return short_hash([last_row, record["summary"]["final_train_accuracy"], record["summary"]["diverged_at"]])


def storable(value: Any) -> Any:
    """`value` as JSON can hold it. NaN becomes null, and a user's object becomes its text."""
    if isinstance(value, dict):
        return {str(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return value.item() if getattr(value, "shape", None) == () else getattr(value, "__qualname__", str(value))
