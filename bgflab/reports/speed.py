"""How soon runs reach an accuracy at the test length: the paper's Figure 5 and Table 4."""

import pandas as pd

from bgflab.reports.cells import CELL, side_by_side


def head_starts(table: pd.DataFrame, column: str, keys: list[str] = CELL) -> "pd.Series[float]":
    """0.5 − T(BGF) / (T(Adam) + T(BGF)) in each cell where any run gets there. Positive favours BGF.

    As in the paper's Table A4, a seed that never gets there counts as taking all its steps.
    """
    reached = table[table.groupby(keys)[column].transform("count") > 0]
    filled = reached.assign(taken=reached[column].fillna(reached["steps"]))
    steps = side_by_side(filled, "taken", keys)
    return 0.5 - steps["bgf"] / (steps["adam"] + steps["bgf"])


def spreads(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Each optimizer's standard deviation over seeds, in each cell where all runs get there.

    Counting a seed that never does at its last step would make total failure look perfectly stable.
    """
    complete = table[table[column].notna().groupby([table[key] for key in CELL]).transform("all")]
    by_optimizer = complete.groupby([*CELL, "optimizer"])[column].std().unstack()
    return by_optimizer.reindex(columns=["adam", "bgf"]).astype(float)
