"""Studies: which runs to make, at which scale."""

from pathlib import Path

from bgflab._checks import Registry
from bgflab.studies import (
    best_recipes,
    fair_tuning,
    main_benchmark,
    optimizer_comparisons,
    paper_size_rnn,
    parity_shortcut,
    queue,
    quickstart,
    spurious_correlations,
    sudoku_oodg,
    train_test_splitting,
)
from bgflab.studies.study import Study
from bgflab.studies.sweep_file import read_sweep_file

STUDIES = Registry[Study]("study")
for _module in (
    quickstart,
    main_benchmark,
    paper_size_rnn,
    spurious_correlations,
    train_test_splitting,
    optimizer_comparisons,
    sudoku_oodg,
    parity_shortcut,
    fair_tuning,
    best_recipes,
    queue,
):
    STUDIES.add(_module.STUDY.name, _module.STUDY)


def find(name_or_file: str) -> Study:
    path = Path(name_or_file).expanduser()
    if path.suffix or len(path.parts) > 1:
        return read_sweep_file(path)
    return STUDIES.get(name_or_file)
