"""Scores of what a Sudoku model writes, on test boards."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bgflab.sudoku import language
from bgflab.sudoku.generation import AT_ONCE, generate
from bgflab.sudoku.language import FINAL_ANSWER, HIDDEN_SINGLE, SKILLS
from bgflab.sudoku.spec import CurriculumSpec
from bgflab.sudoku.splits import trained_digits, trained_houses
from bgflab.sudoku.stack import SudokuStack
from bgflab.sudoku.task import Sudoku
from bgflab.training.randomness import Stream, generator

SCORES = (
    "test_accuracy",
    *(f"{skill}_accuracy" for skill in SKILLS),
    "test_answer_accuracy",
    "hidden_single_answer_accuracy",
    "new_digit_accuracy",
    "new_house_accuracy",
    "new_both_accuracy",
    "test_prompted_accuracy",
)
"""Of whole texts, but for the two of the final answer alone. Checkpoints depend on this order."""
# The paper follows only the held-out examples closely.
_SHARE_FOR_TRAINED_SKILLS = 4


class _Exam(NamedTuple):
    inputs: Tensor
    labels: Tensor
    answers: Tensor


def _mean(flags: Tensor) -> float:
    return flags.double().mean().item()


class Exams:
    """The same examples and position labels at every evaluation of a run."""

    def __init__(self, spec: CurriculumSpec, stack: SudokuStack) -> None:
        self._spec, self._stack = spec, stack
        count = -(-spec.protocol.test_examples // _SHARE_FOR_TRAINED_SKILLS)
        self._by_phase = [self._exam(spec.task_of_phase(phase), count, phase) for phase in range(len(SKILLS))]

    def scores(self, phase: int) -> dict[str, float]:
        """On the skills of the phases so far, and in the last on what is held out."""
        found = {}
        for skill, exam in zip(SKILLS[: phase + 1], self._by_phase, strict=False):
            is_right = self._marks(exam)
            found[f"{skill}_accuracy"] = _mean(is_right.all(dim=1))
            if skill == HIDDEN_SINGLE:
                found["hidden_single_answer_accuracy"] = _mean(is_right[:, FINAL_ANSWER])
                found |= self._held_out_scores()
        return found

    def trained_accuracy(self) -> float:
        """Of whole texts, on `test_examples` further examples like the last phase's."""
        exam = self._exam(self._spec.training_task, self._spec.protocol.test_examples, len(SKILLS) + 1)
        return _mean(self._marks(exam).all(dim=1))

    @cached_property
    def _held_out(self) -> _Exam:
        return self._exam(self._spec.task, self._spec.protocol.test_examples, len(SKILLS))

    def _held_out_scores(self) -> dict[str, float]:
        size, held_out = self._spec.size, self._spec.protocol.held_out
        text = self._held_out.inputs[:, size**2 :].cpu().numpy()
        digits, _, houses = map(torch.from_numpy, language.read_house_prompt(size, text))
        new_digit = ~torch.isin(digits, torch.tensor(trained_digits(size, held_out)))
        new_house = ~torch.isin(houses, torch.tensor(trained_houses(held_out)))
        is_right = self._marks(self._held_out).cpu()
        whole = is_right.all(dim=1)
        return {
            "test_accuracy": _mean(whole),
            "test_answer_accuracy": _mean(is_right[:, FINAL_ANSWER]),
            "new_digit_accuracy": _mean(whole[new_digit & ~new_house]),
            "new_house_accuracy": _mean(whole[new_house & ~new_digit]),
            "new_both_accuracy": _mean(whole[new_digit & new_house]),
            "test_prompted_accuracy": _mean(self._is_right_once_started(self._held_out)),
        }

    def _is_right_once_started(self, exam: _Exam) -> Tensor:
        """If the first word, which names the check, is given.

        One pass will do, since up to its first mistake a model reads the right text.
        """
        parts = zip(exam.inputs.split(AT_ONCE), exam.labels.split(AT_ONCE), strict=True)
        words = torch.cat([self._stack.best_words(*part) for part in parts])
        return (words == exam.answers)[:, 1:].all(dim=1)

    def _exam(self, task: Sudoku, count: int, place: int) -> _Exam:
        source, device = generator(self._spec.protocol.seed, Stream.EVALUATION, place), self._stack.device
        inputs, answers, _ = replace(task, uses_test_boards=True).sample(count, 1, source)
        inputs = inputs.to(device)
        return _Exam(inputs, self._stack.model.draw_labels(inputs, source), answers.to(device))

    def _marks(self, exam: _Exam) -> Tensor:
        """Whether each generated word is right."""
        return generate(self._stack.model, exam.inputs, exam.labels, self._stack.best_words) == exam.answers
