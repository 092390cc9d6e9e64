"""The one progress bar, for terminals and notebooks."""

import os
import sys
from typing import Any

from tqdm import tqdm


def progress_bar(total: float, shown: bool, **style: Any) -> "tqdm[Any]":
    # Text, since a saved notebook reopens with an error in place of a widget.
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    disable = not (shown and is_watched) or bool(os.environ.get("TQDM_DISABLE"))
    return tqdm(total=total, disable=disable, leave=False, dynamic_ncols=True, **style)
