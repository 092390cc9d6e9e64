"""The Sudoku paper's models at their own widths, trained for as long as a CPU allows."""

from dataclasses import replace

from bgflab.studies.study import Grid, Scale, Study
from bgflab.studies.sudoku_oodg import (
    BASELINE,
    BOARDS,
    EASIEST,
    HARDEST,
    PAPER,
    READINGS,
    SMOKE,
    SPLITS,
    WINNER,
    Sizes,
    Variant,
)

_SHORTER = {"lr": 3e-4, "schedule": "linear", "warmup": 50, "batch_size": 32, "precision": "bf16"}
_PHASES = {"full_house_steps": 2_500, "can_contain_steps": 5_000, "hidden_single_steps": 500}
_LAPTOP = replace(PAPER, settings=READINGS | BOARDS[4] | _SHORTER | _PHASES | {"test_examples": 400})
_SMOKE = replace(SMOKE, settings={**SMOKE.settings, **READINGS, **BOARDS[4]})
# Each undoes one of our choices.
_CAUSES: list[Grid] = [
    {"synaptic_damping": 1e-3},
    {"short_labels": ["first", "aligned"]},
    {"scale_words": False},
]
_PLAIN_BOARD = WINNER._replace(share_digits=False, separate_board=False)
_OTHERS = [WINNER._replace(synaptic=False), WINNER._replace(share_layers=True)]
# With the settings above, these did not learn every skill. Their seeds come after those that showed it.
_TO_LEARN: dict[str, Grid] = {
    "baseline": {
        "lr": 1.5e-3,
        "batch_size": 64,
        "full_house_steps": 8_000,
        "can_contain_steps": 12_000,
        "hidden_single_steps": 2_000,
        "seed": range(24, 27),
    },
    "plain board": {"full_house_steps": 5_000, "seed": range(23, 26)},
    "bgf": {"full_house_steps": 6_000, "can_contain_steps": 8_000, "seed": range(25, 28)},
    "6x6": {
        "full_house_steps": 10_000,
        "can_contain_steps": 10_000,
        "hidden_single_steps": 1_000,
        "eval_every": 500,
        "seed": range(23, 26),
    },
}
# Lower seeds helped to choose the settings.
_FIRST_SEED = 22


def _scale(sizes: Sizes, winner_seeds: int, seeds: int, to_learn: dict[str, Grid]) -> Scale:
    def grid(variant: Variant, held_out: list[str], count: int = seeds) -> Grid:
        return {**sizes.grid(variant, held_out, count), "seed": range(_FIRST_SEED, _FIRST_SEED + count)}

    def longer(name: str, variant: Variant, held_out: list[str]) -> Grid:
        return {**grid(variant, held_out), **to_learn.get(name, {})}

    parts: dict[str, list[Grid]] = {
        "winner": [grid(WINNER, SPLITS, winner_seeds)],
        "causes": [{**grid(WINNER, [HARDEST]), **undone} for undone in _CAUSES],
        "variants": [
            longer("baseline", BASELINE, ["nothing", EASIEST]),
            longer("plain board", _PLAIN_BOARD, SPLITS),
            longer("bgf", WINNER._replace(optimizer="bgf"), SPLITS),
            *(grid(variant, SPLITS) for variant in _OTHERS),
        ],
        "6x6": [{**longer("6x6", WINNER, [HARDEST]), **BOARDS[6]}],
    }
    return Scale([], parts={name: Scale(grids) for name, grids in parts.items()})


STUDY = Study(
    "sudoku_paper_width", {"smoke": _scale(_SMOKE, 1, 1, {}), "laptop": _scale(_LAPTOP, 10, 3, _TO_LEARN)}
)
