"""Tables as CSV and LaTeX, in which a user's text stays text."""

import re
from typing import Any

import pandas as pd

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
}


def _no_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return table.map(_no_formula).to_csv(index=False, float_format="%.6g", lineterminator="\r\n")


def _row(cells: Any) -> str:
    texts = (" ".join(str(cell).split()).translate(str.maketrans(_LATEX)) for cell in cells)
    return " & ".join(texts) + r" \\"


def as_latex(table: pd.DataFrame) -> str:
    """A `tabular` that needs no package."""
    rows = map(_row, table.itertuples(index=False))
    begin, rule = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}", r"\hline"
    return "\n".join([begin, rule, _row(table.columns), rule, *rows, rule, r"\end{tabular}", ""])
