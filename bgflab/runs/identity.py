"""A run's id: a hash of everything that decides its result."""

import hashlib
import json
import math
from typing import Any

from bgflab._checks import Component, Options
from bgflab.training.fingerprint import fingerprint
from bgflab.training.spec import RunSpec


def short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def run_id(spec: RunSpec) -> str:
    """Settings at their defaults are left out, so that adding a setting changes no id."""
    return short_hash(
        {
            "task": [spec.task.name, spec.task_fingerprint],
            "model": _part(spec.architecture, spec.model_options),
            "optimizer": _part(spec.method, spec.method_options),
            "protocol": spec.protocol.model_dump(exclude_defaults=True),
        }
    )


def _part(part: Component, options: Options) -> list[Any]:
    if part.fingerprint:
        return [part.name, part.fingerprint, fingerprint(sorted(options))]
    return [part.name, options.model_dump(exclude_defaults=True)]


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
