"""One recipe for each of the 15 tasks, on fresh seeds, scored over lengths 41 to 500."""

from functools import partial

from bgflab import tasks
from bgflab.analysis.lengths import AccuracyByLength
from bgflab.studies.cells import FIRST_FRESH_SEED
from bgflab.studies.study import Grid, Scale, Study

SCORED_LENGTHS = tuple(range(41, 501, 51))
"""Evenly spaced, and both odd and even."""
SEEDS = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + 5)

_SHARED: Grid = {"optimizer": "adamw", "lr": 0.01, "betas": (0.9, 0.99), "warmup": 50, "test_length": 70}
_CALL_STACK: Grid = {"model": "call_stack_rnn", "batch_size": 128, "weight_decay": 0.05, "test_examples": 128}
_CELLULAR: Grid = {"model": "cellular_rnn", "batch_size": 32, "weight_decay": 0.01, "test_examples": 16}


def growing(step: int, first: int, last: int, steps: int, power: int = 2, until: float = 0.75) -> int:
    """The longest training length. It rises slowly at first, and is at `last` after the share `until`."""
    return min(last, int(first + (last - first) * (step / (until * steps)) ** power))


def held_then_lowered(step: int, steps: int) -> float:
    return min(1, 2 * (1 - step / steps))


def _course(steps: int, first: int, last: int) -> Grid:
    return {
        "steps": steps,
        "eval_every": max(1, steps // 20),
        "train_length": partial(growing, first=first, last=last, steps=steps),
        "schedule": partial(held_then_lowered, steps=steps),
    }


def _call_stack(steps: int) -> Grid:
    return {**_SHARED, **_CALL_STACK, **_course(steps, 10, 40)}


def _cellular(steps: int, longest: int, first: int = 3, **settings: object) -> Grid:
    return {**_SHARED, **_CELLULAR, **_course(steps, first, longest), **settings}


_ARITHMETIC: Grid = {"passes": 1, "hidden_size": 96, "cell_size": 30, "lr": 0.015, "weight_decay": 0.1}
# Chosen on other seeds, mostly 100, by accuracy and loss at length 70.
RECIPES = {
    "reverse_string": _cellular(1_000, 20, passes=1),
    "stack_manipulation": _cellular(1_000, 20, passes=1, state_noise=0.3),
    "bucket_sort": _cellular(1_000, 20, passes=1, state_noise=0.3),
    "duplicate_string": _cellular(1_000, 20),
    "even_pairs": _call_stack(600),
    "parity_check": _call_stack(600),
    "cycle_navigation": _call_stack(600),
    "missing_duplicate": _call_stack(600),
    "modular_arithmetic": _call_stack(2_000),
    "modular_arithmetic_brackets": _call_stack(3_000),
    "solve_equation": _call_stack(5_000),
    "binary_addition": _cellular(4_000, 40, passes=1, preload=True),
    "odds_first": _cellular(4_000, 30, first=8, state_noise=0.3),
    "binary_multiplication": {
        **_cellular(16_000, 36, **_ARITHMETIC, settling_steps=6, state_noise=0.1, rounding=0.25),
        # The rule is found on short factors, where steps are cheap.
        "train_length": partial(growing, first=7, last=36, steps=16_000, power=3, until=0.85),
        "min_length": 3,
        # Seeds 30 to 39 helped to choose this recipe, so they are not fresh for it.
        "seed": range(40, 45),
    },
    "compute_sqrt": _cellular(6_000, 24, 7, **_ARITHMETIC, settling_steps=4, state_noise=0.05),
}


def _scale(recipes: dict[str, Grid], lengths: tuple[int, ...]) -> Scale:
    def part(task: str, recipe: Grid) -> Scale:
        # A long answer is many trials in one, and a row of cells takes time in the square of its length.
        examples = 16 if tasks.get(task).output_length(lengths[-1]) > 1 else 256
        by_length = AccuracyByLength(lengths=lengths, examples=examples)
        return Scale([{"task": task, "seed": SEEDS, **recipe}], (by_length,))

    return Scale([], parts={task: part(task, recipe) for task, recipe in recipes.items()})


MOMENT: Grid = {**_course(6, 3, 5), "warmup": 0, "seed": SEEDS[0], "batch_size": 8, "test_length": 8}

STUDY = Study(
    "champions",
    {
        "smoke": _scale({task: {**recipe, **MOMENT} for task, recipe in RECIPES.items()}, (5, 41)),
        "laptop": _scale(RECIPES, (5, 10, 20, 30, *SCORED_LENGTHS)),
    },
)
