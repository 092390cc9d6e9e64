"""The one progress bar, for terminals and notebooks."""

import os
from typing import Any

from tqdm.auto import tqdm


def progress_bar(total: float, shown: bool, **style: Any) -> "tqdm[Any]":
    # tqdm takes None as "only on a terminal or in a notebook".
    disable = None if shown and not os.environ.get("TQDM_DISABLE") else True
    return tqdm(total=total, disable=disable, leave=False, dynamic_ncols=True, **style)
