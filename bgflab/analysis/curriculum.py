"""The Sudoku paper's measures of one run."""

import math

import pandas as pd

from bgflab.sudoku.language import CAN_CONTAIN, FULL_HOUSE

RELIABLE = 0.9
_FINAL_SHARE = 0.2
_FINAL_MEANS = {
    "final": "test_accuracy",
    "final_answer": "test_answer_accuracy",
    "final_prompted": "test_prompted_accuracy",
    "new_digit": "new_digit_accuracy",
    "new_house": "new_house_accuracy",
    "new_both": "new_both_accuracy",
    "full_house_kept": "full_house_accuracy",
    "can_contain_kept": "can_contain_accuracy",
}


def measures(history: pd.DataFrame, phase_steps: tuple[int, int, int]) -> dict[str, float]:
    """`peak`, `updates_to_90`, the first two skills as `..._learned` in their own phases, and `_FINAL_MEANS`.

    As in the paper, a final score is the mean over the last fifth of the last phase, and updates count from
    that phase's start. A run that diverged writes nothing right, so what it never reached scores 0.
    """
    first, second, last = phase_steps
    scores = history.set_index("step")
    updates = scores.index - first - second
    held_out = scores["test_accuracy"][updates > 0]
    reached = held_out.index[held_out >= RELIABLE] - first - second
    found = {"peak": max(held_out, default=0.0), "updates_to_90": min(reached, default=math.nan)}
    for skill, end in ((FULL_HOUSE, first), (CAN_CONTAIN, first + second)):
        found[f"{skill}_learned"] = scores[f"{skill}_accuracy"].get(end, 0.0)
    ending = scores[updates > (1 - _FINAL_SHARE) * last].reindex(columns=list(_FINAL_MEANS.values()))
    return found | {
        name: ending[column].mean() if last in updates else 0.0 for name, column in _FINAL_MEANS.items()
    }
