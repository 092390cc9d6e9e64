"""The description of a Sudoku run."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from bgflab._checks import InputError, fold
from bgflab.models.registry import Architecture
from bgflab.sudoku.language import HIDDEN_SINGLE, SKILLS
from bgflab.sudoku.model import SudokuOptions, SudokuTransformer
from bgflab.sudoku.splits import HeldOut, tested_targets, trained_targets
from bgflab.sudoku.task import Sudoku
from bgflab.training.per_step import PerStep
from bgflab.training.protocol import Protocol
from bgflab.training.spec import RunSpec

SUDOKU_MODEL = Architecture(name="sudoku_transformer", options=SudokuOptions, build=SudokuTransformer)
PAPERS_WIDTHS = (90, 252)
_STEPS = tuple(f"{skill}_steps" for skill in SKILLS)
LENGTH_SETTINGS = (
    "train_length",
    "test_length",
    "length_seed",
    "confound",
    "confound_rate",
    "min_length",
    "length_curriculum",
    "answers",
    "metrics",
)
"""Those of other runs that mean nothing for Sudoku."""


class Curriculum(Protocol):
    """The defaults are the paper's. `steps` is the sum over the three phases."""

    full_house_steps: int = Field(default=40_000, ge=1, le=10**7)
    can_contain_steps: int = Field(default=30_000, ge=1, le=10**7)
    hidden_single_steps: int = Field(default=50_000, ge=1, le=10**7)
    held_out: HeldOut = "digits_and_rows"
    lr_decay: float = Field(default=1.0, gt=0, le=1)
    """Multiplies the learning rate at each change of phase."""
    synaptic_strength: float = Field(default=0.0, ge=0)
    synaptic_damping: float = Field(default=1e-3, gt=0)
    text_loss: Literal["mean", "sum"] = "mean"
    """Over a text's words. Under a sum, synaptic intelligence holds more to a skill with long texts."""
    batch_size: int = Field(default=192, ge=1, le=10**6)
    test_examples: int = Field(default=1_000, ge=1, le=10**6)
    eval_every: int = Field(default=250, ge=1)
    max_grad_norm: float | None = Field(default=None, gt=0)

    @field_validator("held_out", mode="before")
    @classmethod
    def _accept_any_spelling_of_a_split(cls, value: Any) -> Any:
        return ({fold(name): name for name in get_args(HeldOut)} | {"none": "nothing"}).get(
            fold(str(value)), value
        )

    def _settle(self) -> None:
        total = sum(self.phase_steps)
        if "steps" in self.model_fields_set and self.steps != total:
            raise ValueError(f"steps is the sum of {', '.join(_STEPS)}, here {total:,}; set those instead")
        vars(self)["steps"] = total
        if isinstance(self.schedule, PerStep):
            vars(self)["schedule"] = self.schedule.over(max(self.phase_steps))

    @property
    def shortest_course(self) -> int:
        return min(self.phase_steps)

    @property
    def phase_steps(self) -> list[int]:
        return [getattr(self, name) for name in _STEPS]

    def is_evaluated(self, phase: int, step: int) -> bool:
        """After `step` steps of that phase. The start of the last is looked at five times as often."""
        is_early = SKILLS[phase] == HIDDEN_SINGLE and step <= 4 * self.eval_every
        is_due = step % self.eval_every == 0 or (is_early and step % max(1, self.eval_every // 5) == 0)
        return is_due or step == self.phase_steps[phase]


@dataclass(frozen=True)
class CurriculumSpec(RunSpec):
    has_lengths = False
    fit_mark = 0.95

    plain_task: Sudoku
    protocol: Curriculum

    def __post_init__(self) -> None:
        if self.method.name == "swad":
            raise InputError(
                "swad averages over one task's validation loss, so it cannot follow a curriculum"
            )
        if self.protocol.lr_decay < 1 and "lr" not in dict(self.method_options):
            raise InputError(f"lr_decay needs a learning rate to lower; give {self.method.name} an lr")

    @property
    def task(self) -> Sudoku:
        """Hidden Single on what is held out."""
        return Sudoku(self.size, HIDDEN_SINGLE, tested_targets(self.size, self.protocol.held_out), True)

    @property
    def training_task(self) -> Sudoku:
        """That of the last phase."""
        return Sudoku(self.size, HIDDEN_SINGLE, trained_targets(self.size, self.protocol.held_out))

    @property
    def own_steps(self) -> int:
        return self.protocol.hidden_single_steps

    @property
    def size(self) -> int:
        return self.plain_task.size

    @property
    def has_papers_size(self) -> bool:
        """On either board."""
        changed = self.model_options.model_dump(exclude_defaults=True)
        is_papers_width = dict(self.model_options)["hidden_size"] in PAPERS_WIDTHS
        return is_papers_width and changed.keys().isdisjoint(("num_layers", "num_heads", "feed_forward"))

    @property
    def settings(self) -> dict[str, Any]:
        meaningless = set(LENGTH_SETTINGS) - self.taken_by_parts
        return {name: value for name, value in super().settings.items() if name not in meaningless}

    @property
    def score_names(self) -> tuple[str, str]:
        return "right texts, as trained", "right texts, held out"

    @property
    def stack_key(self) -> Hashable:
        """Equal for runs whose first two phases are the same."""
        return replace(self, protocol=self.protocol.model_copy(update={"held_out": "nothing"}))

    def until(self, steps: Any) -> "CurriculumSpec":
        raise InputError("sudoku takes the steps of its three phases; a stopped run goes on without steps=")

    def task_of_phase(self, phase: int) -> Sudoku:
        return self.training_task if SKILLS[phase] == HIDDEN_SINGLE else Sudoku(self.size, SKILLS[phase])

    def for_optimizer(self, phase: int) -> "CurriculumSpec":
        """With that phase's own steps and learning rate."""
        options = self.method_options
        if (decay := self.protocol.lr_decay) < 1:
            options = options.model_copy(update={"lr": dict(options)["lr"] * decay**phase})
        protocol = self.protocol.model_copy(update={"steps": self.protocol.phase_steps[phase]})
        return replace(self, method_options=options, protocol=protocol)
