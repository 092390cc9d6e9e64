"""What every report has: stored runs, the paper's tables, and figures by name."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import pandas as pd

from bgflab.runs.files import reporting
from bgflab.runs.tables import StorePath
from bgflab.studies import paper_size_rnn
from bgflab.studies.stored import StoredRuns


class Report:
    """`store` holds our runs, and `paper` is the directory of the paper's tables."""

    _NAME: ClassVar[str]
    _FIGURES: ClassVar[Sequence[str]]
    """Its methods that `bgflab figures` draws."""

    def __init__(self, store: StorePath, scale: str, paper: StorePath) -> None:
        self._store, self._paper_directory = store, Path(paper).expanduser()
        self._runs = self._load(scale)
        self._scale = self._runs.scale

    def _load(self, scale: str) -> StoredRuns:
        raise NotImplementedError

    @cached_property
    def _paper_size(self) -> StoredRuns:
        return StoredRuns(paper_size_rnn.STUDY, self._scale, self._store)

    def _paper(self, table: str) -> pd.DataFrame:
        path = self._paper_directory / f"{table}.csv"
        with reporting("read the paper's table", path):
            return pd.read_csv(path)

    def __repr__(self) -> str:
        return repr(self._runs)
