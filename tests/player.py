"""Runs a notebook's cells in this process, so that a test can change them and read their variables."""

import contextlib
import re
from types import SimpleNamespace
from unittest import mock

import matplotlib.pyplot as plt
import nbformat
from helpers import ROOT

NOTEBOOKS = {path.name[:2]: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}
_NEXT_CELL = "\n# next cell\n"


def cells_of(number):
    return nbformat.read(NOTEBOOKS[number], as_version=4).cells


def play(number, store=None, *, edits=(), skip=("live", "figure"), until=None, then="", steps=None):
    """`store` is read at smoke scale. `skip` has tags, and the cell that starts with `until` ends it."""
    sources = []
    for cell in cells_of(number):
        if until and cell.source.startswith(until):
            break
        if cell.cell_type == "code" and not any(t.startswith(skip) for t in cell.metadata.get("tags", [])):
            sources.append(cell.source)
    code = _NEXT_CELL.join([*sources, then])
    for old, new in edits:
        assert old in code, old
        code = code.replace(old, new)
    if store:
        code = re.sub("(?m)^STORE, SCALE = .*", lambda _: f"STORE, SCALE = {str(store)!r}, 'smoke'", code)
    if steps:
        code = re.sub(r'(steps": |\bsteps=)[\d_]+', rf"\g<1>{steps}", code)
    variables = {"__name__": "__main__"}
    with contextlib.chdir(ROOT / "notebooks"), plt.rc_context(), mock.patch.object(plt, "show", _draw):
        for source in code.split(_NEXT_CELL):
            exec(compile(source, f"notebook {number}", "exec"), variables)
    plt.close("all")
    return SimpleNamespace(**variables)


def _draw():
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


def outcomes(notebook):
    return {row["claim"]: row["verdict"] for row in notebook.verdicts.rows}


def findings(notebook):
    return {row["claim"]: row["finding"] for row in notebook.verdicts.rows}
