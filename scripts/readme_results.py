"""Rewrites the README's results from the verdicts that the saved notebooks show."""

import itertools
from operator import itemgetter
from pathlib import Path
from typing import Any

import nbformat

from bgflab.studies.verdicts import INCONCLUSIVE, NOT_REPRODUCED, NOT_TESTED, REPRODUCED, SMALLER

START, END = "<!-- Written by make notebooks -->\n", "<!-- up to here -->\n"
_ORDER = (REPRODUCED, SMALLER, NOT_REPRODUCED, INCONCLUSIVE, "")


def _main_rows(root: Path) -> list[dict[str, Any]]:
    return [
        row | {"link": f"[{path.name[:2]}](notebooks/{path.name})"}
        for path in sorted((root / "notebooks").glob("*.ipynb"))
        for cell in nbformat.read(path, as_version=4).cells
        for output in cell.get("outputs", [])
        for row in output.get("metadata", {}).get("text/markdown", {}).get("main_rows", [])
    ]


def results(root: Path) -> str:
    rows = _main_rows(root)
    lines = ["| Claim | The paper | Ours | Verdict | |", "| --- | --- | --- | --- | --- |"]
    tested = (row for row in rows if row["verdict"] != NOT_TESTED)
    for row in sorted(tested, key=lambda row: _ORDER.index(row["verdict"].removesuffix(" once corrected"))):
        paper = row["paper"] if row["verdict"] else "No such claim"
        cells = row["claim"], paper, row["effect"], f"**{row['verdict'] or row['finding']}**", row["link"]
        lines.append(f"| {' | '.join(cells)} |")
    waiting = itertools.groupby((row for row in rows if row["verdict"] == NOT_TESTED), itemgetter("link"))
    untested = [f"- {link}: {' '.join(row['claim'] + '.' for row in own)}" for link, own in waiting]
    heading = (
        f"**{NOT_TESTED}**, for want of runs at the paper's size. Each notebook has their command and cost:"
    )
    return "\n".join([*lines, *["", heading, ""] * bool(untested), *untested, ""])


def rewrite(root: Path) -> None:
    readme = root / "README.md"
    before, rest = readme.read_text(encoding="utf-8").split(START)
    readme.write_text(before + START + results(root) + END + rest.split(END)[1], encoding="utf-8")


if __name__ == "__main__":
    rewrite(Path(__file__).parent.parent)
