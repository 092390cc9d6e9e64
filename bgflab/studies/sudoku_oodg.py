"""The Sudoku paper's Tables 2, 3, 6 and 7, its control for capacity, and BGF beside Adam."""

from dataclasses import dataclass
from typing import NamedTuple

from bgflab.studies.study import Grid, Scale, Study


class Variant(NamedTuple):
    wide: bool = False
    share_layers: bool = False
    share_digits: bool = False
    separate_board: bool = False
    synaptic: bool = False
    """Or else the learning rate decays."""
    optimizer: str = "adam"

    def __str__(self) -> str:
        """Short enough for pandas to show in full."""
        parts = {
            "wide" if self.wide else "narrow": True,
            "shared layers": self.share_layers,
            "digits": self.share_digits,
            "board": self.separate_board,
            "SI" if self.synaptic else "decay": True,
            "BGF": self.optimizer == "bgf",
        }
        return ", ".join(name for name, applies in parts.items() if applies)


BASELINE = Variant()
WINNER = Variant(wide=True, share_digits=True, separate_board=True, synaptic=True)
SPLITS = ["few_digits", "many_digits", "digits_and_rows"]
EASIEST, HARDEST = SPLITS[0], SPLITS[-1]

_SHARED = Variant(wide=True, share_layers=True)
_SHARED_WINNER = WINNER._replace(share_layers=True)
# In the order of the paper's tables. BGF joins the one model that the paper has both with and without SI
# and that leaves room to improve.
SPLITS_OF = {
    BASELINE: ["nothing", EASIEST],
    Variant(wide=True): SPLITS,
    _SHARED: [EASIEST],
    _SHARED._replace(share_digits=True): [EASIEST],
    _SHARED._replace(separate_board=True): [EASIEST],
    _SHARED_WINNER._replace(synaptic=False): SPLITS,
    Variant(synaptic=True): [EASIEST],
    Variant(wide=True, synaptic=True): SPLITS,
    _SHARED._replace(synaptic=True): SPLITS,
    WINNER: SPLITS,
    _SHARED_WINNER: SPLITS,
    _SHARED_WINNER._replace(synaptic=False, optimizer="bgf"): SPLITS,
    _SHARED_WINNER._replace(optimizer="bgf"): SPLITS,
}


@dataclass(frozen=True, kw_only=True)
class _Sizes:
    widths: tuple[int, int]
    """Narrow and wide."""
    seeds: int
    settings: Grid
    bgf_settings: Grid
    synaptic_strength: float = 0.15
    lr_decay: float = 0.5
    """The paper does not give its factor."""

    def grid(self, variant: Variant, held_out: list[str]) -> Grid:
        switches = ("share_layers", "share_digits", "separate_board", "optimizer")
        restraint = "synaptic_strength" if variant.synaptic else "lr_decay"
        return {
            "task": "sudoku",
            "hidden_size": self.widths[variant.wide],
            **{name: getattr(variant, name) for name in switches},
            restraint: getattr(self, restraint),
            "held_out": held_out,
            "seed": range(self.seeds),
            **self.settings,
            **(self.bgf_settings if variant.optimizer == "bgf" else {}),
        }

    def scale(self) -> Scale:
        return Scale([self.grid(variant, held_out) for variant, held_out in SPLITS_OF.items()])


_PAPER = _Sizes(widths=(90, 252), seeds=10, settings={"lr": 1e-4}, bgf_settings={})
_MOMENT = {"full_house_steps": 1, "can_contain_steps": 1, "hidden_single_steps": 3, "test_examples": 16}
_TINY = {"board_size": 4, "feed_forward": 8, "num_layers": 2, "batch_size": 4, "eval_every": 2}
_SMOKE = _Sizes(widths=(6, 12), seeds=1, settings=_MOMENT | _TINY, bgf_settings={"window": 2})

STUDY = Study("sudoku_oodg", {"smoke": _SMOKE.scale(), "paper": _PAPER.scale()})
