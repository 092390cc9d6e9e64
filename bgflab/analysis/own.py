"""A user's function of the finished model, as a measurement."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import pandas as pd
from pydantic import Field
from torch import nn

from bgflab._checks import InputError
from bgflab.runs.measurement import SOURCE, Measurement, Table
from bgflab.runs.reading import digest_of_file, files_read
from bgflab.training.copying import copy_of
from bgflab.training.metrics import OwnFunction
from bgflab.training.spec import RunSpec


class OwnMeasurement(Measurement):
    own: Any
    request: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """What was taken for this very object is current, even where workers see other files."""

    @classmethod
    def of(cls, label: Any, function: Any) -> "OwnMeasurement":
        return cls(own=OwnFunction.checked("measurement", label, function, ("model", "task", "settings")))

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.own.name

    @property
    def key(self) -> str:
        return self.name

    def is_among(self, stored: Mapping[str, Table]) -> bool:
        """Not if its code has changed since, or a file that it read."""
        if SOURCE not in stored.get(self.key, ()):
            return False
        source = json.loads(stored[self.key][SOURCE][0])
        files = {name: digest_of_file(name) for name in source["files"]}
        return source["request"] == self.request or (source["code"], source["files"]) == (
            self.own.code,
            files,
        )

    def take(self, model: nn.Module, spec: RunSpec) -> Table:
        offered = {"model": copy_of(model), "task": spec.task, "settings": spec.settings}
        with files_read() as paths:
            found = self.own(spec.protocol.seed, next(model.parameters()).device, **offered)
        named = found if isinstance(found, Mapping | pd.DataFrame | pd.Series) else {self.name: found}
        table = {str(name): _column(values) for name, values in named.items()}
        is_plain = all(isinstance(v, int | float | str) for column in table.values() for v in column)
        rows, *others = {len(column) for column in table.values()} or [0]
        if not is_plain or not rows or others or table.keys() & {"run_id", "options"}:
            raise InputError(
                f"the measurement {self.name} must return a number, a dict of them or a DataFrame, without "
                f"columns called run_id or options; got {found!r}"
            )
        files = {name: digest for name in sorted(paths) if (digest := digest_of_file(name))}
        source = json.dumps({"code": self.own.code, "files": files, "request": self.request})
        return table | {SOURCE: [source] + [None] * (rows - 1)}


def _column(values: Any) -> list[Any]:
    plain = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(plain, list | tuple | range):
        return [each.tolist() if hasattr(each, "tolist") else each for each in plain]
    return [plain]
