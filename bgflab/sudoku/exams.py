"""Scores of what a Sudoku model writes, on test boards."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bgflab.sudoku import language
from bgflab.sudoku.generation import AT_ONCE, generate
from bgflab.sudoku.language import FINAL_ANSWER, FULL_HOUSE, HIDDEN_SINGLE, SKILLS
from bgflab.sudoku.spec import CurriculumSpec
from bgflab.sudoku.splits import trained_digits, trained_houses, trained_targets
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
    "walk_accuracy",
    "check_accuracy",
    "test_walk_accuracy",
    "test_check_accuracy",
)
"""Checkpoints depend on this order."""
# The paper follows only the held-out examples closely.
_SHARE_FOR_TRAINED_SKILLS = 4


class _Exam(NamedTuple):
    inputs: Tensor
    labels: Tensor
    answers: Tensor


def _mean(flags: Tensor) -> float:
    return flags.double().mean().item()


def _all_right(marks: Tensor) -> float:
    return _mean(marks.all(dim=1))


class Exams:
    """The same examples and position labels at every evaluation of a run."""

    def __init__(self, spec: CurriculumSpec, stack: SudokuStack) -> None:
        self._spec, self._stack = spec, stack
        count = -(-spec.protocol.test_examples // _SHARE_FOR_TRAINED_SKILLS)
        self._by_phase = [self._exam(spec.task_of_phase(phase), count, phase) for phase in range(len(SKILLS))]
        # What every split trains on, since they share the first two phases.
        always_trained = Sudoku(spec.size, HIDDEN_SINGLE, trained_targets(spec.size, "digits_and_rows"))
        self._of_checks = self._exam(always_trained, count, len(SKILLS) + 2)
        self._walk, self._checks = language.walk_places(spec.size), list(language.check_places(spec.size))

    def scores(self, phase: int) -> dict[str, float]:
        """On the skills of the phases so far, and in the last on what is held out."""
        found = {"check_accuracy": _all_right(self._marks(self._of_checks)[:, self._checks])}
        for skill, exam in zip(SKILLS[: phase + 1], self._by_phase, strict=False):
            is_right = self._marks(exam)
            found[f"{skill}_accuracy"] = _all_right(is_right)
            if skill == FULL_HOUSE:
                found["walk_accuracy"] = _all_right(is_right[:, self._walk])
            if skill == HIDDEN_SINGLE:
                found["hidden_single_answer_accuracy"] = self._answer_accuracy(exam, is_right)
                found |= self._held_out_scores()
        return found

    def trained_accuracy(self) -> float:
        """Of whole texts, on `test_examples` further examples like the last phase's."""
        exam = self._exam(self._spec.training_task, self._spec.protocol.test_examples, len(SKILLS) + 1)
        return _all_right(self._marks(exam))

    @cached_property
    def _held_out(self) -> _Exam:
        return self._exam(self._spec.task, self._spec.protocol.test_examples, len(SKILLS))

    def _held_out_scores(self) -> dict[str, float]:
        size, held_out = self._spec.size, self._spec.protocol.held_out
        text = self._held_out.inputs[:, size**2 :].cpu().numpy()
        digits, _, houses = map(torch.from_numpy, language.read_house_prompt(size, text))
        new_digit = ~torch.isin(digits, torch.tensor(trained_digits(size, held_out)))
        new_house = ~torch.isin(houses, torch.tensor(trained_houses(held_out)))
        is_right = self._marks(self._held_out)
        whole = is_right.all(dim=1).cpu()
        return {
            "test_accuracy": _mean(whole),
            "test_answer_accuracy": self._answer_accuracy(self._held_out, is_right),
            "new_digit_accuracy": _mean(whole[new_digit & ~new_house]),
            "new_house_accuracy": _mean(whole[new_house & ~new_digit]),
            "new_both_accuracy": _mean(whole[new_digit & new_house]),
            "test_prompted_accuracy": _all_right(is_right[:, 1:]),
            "test_walk_accuracy": _all_right(is_right[:, self._walk]),
            "test_check_accuracy": _all_right(is_right[:, self._checks]),
        }

    def _exam(self, task: Sudoku, count: int, place: int) -> _Exam:
        source, device = generator(self._spec.protocol.seed, Stream.EVALUATION, place), self._stack.device
        inputs, answers, _ = replace(task, uses_test_boards=True).sample(count, 1, source)
        inputs = inputs.to(device)
        return _Exam(inputs, self._stack.model.draw_labels(inputs, source), answers.to(device))

    def _marks(self, exam: _Exam) -> Tensor:
        """Whether each word is right, given the right ones before it.

        That also tells whether a generated text is: up to its first mistake a model reads the right one.
        """
        parts = zip(exam.inputs.split(AT_ONCE), exam.labels.split(AT_ONCE), strict=True)
        return torch.cat([self._stack.best_words(*part) for part in parts]) == exam.answers

    def _answer_accuracy(self, exam: _Exam, marks: Tensor) -> float:
        """Of the final yes or no, after whatever the model itself wrote."""
        is_right, strays = marks[:, FINAL_ANSWER].clone(), ~marks[:, :FINAL_ANSWER].all(dim=1)
        if strays.any():
            written = generate(
                self._stack.model, exam.inputs[strays], exam.labels[strays], self._stack.best_words
            )
            is_right[strays] = (written == exam.answers[strays])[:, FINAL_ANSWER]
        return _mean(is_right)
