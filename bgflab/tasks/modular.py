"""Arithmetic mod 5."""

from abc import abstractmethod

import numpy as np

from bgflab.tasks.base import Task, Tokens
from bgflab.tasks.expressions import DIGITS, MODULUS, MalformedExpression, draw_expressions, value_of

PLUS, MINUS, TIMES = 5, 6, 7


class ModularArithmetic(Task):
    """The value of digits joined by `+`, `-` and `*`. An even length gives one token fewer."""

    name, level, input_size, output_size = "modular_arithmetic", "R", 9, 5
    symbols = "01234+-*_"

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        operator_count = (length - 1) // 2
        inputs = np.empty((batch_size, 2 * operator_count + 1), dtype=np.int64)
        inputs[:, ::2] = rng.integers(MODULUS, size=(batch_size, operator_count + 1))
        inputs[:, 1::2] = rng.integers(PLUS, TIMES + 1, size=(batch_size, operator_count))
        return inputs

    def answer(self, inputs: Tokens) -> Tokens:
        operators, digits = inputs.T[1::2], inputs.T[2::2]
        signed_digits = np.where(operators == MINUS, -digits, digits)
        total, term = np.zeros(len(inputs), dtype=np.int64), inputs[:, 0]
        for multiplies, digit in zip(operators == TIMES, signed_digits, strict=True):
            total += term * ~multiplies
            term = np.where(multiplies, term * digit % MODULUS, digit)
        return ((total + term) % MODULUS)[:, None]

    def _check(self, inputs: Tokens) -> None:
        digits, operators = inputs[:, ::2], inputs[:, 1::2]
        valid = (digits < MODULUS).all(axis=1) & ((operators >= PLUS) & (operators <= TIMES)).all(axis=1)
        rule = "digits must alternate with '+', '-' or '*', and stand at both ends"
        self._require(valid & (inputs.shape[1] % 2 == 1), inputs, rule)


class _ExpressionTask(Task):
    level, input_size, output_size = "CF", 11, 5

    @abstractmethod
    def _answer_text(self, text: str) -> int: ...

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        return self._draw_solved(rng, batch_size, length)[0]

    def answer(self, inputs: Tokens) -> Tokens:
        targets = []
        for row in inputs.tolist():
            try:
                targets.append([self._answer_text(self._text(row))])
            except MalformedExpression as error:
                raise self._malformed(row, str(error)) from None
        return np.array(targets)


class ModularArithmeticBrackets(_ExpressionTask):
    """The value of a bracketed expression."""

    name, symbols = "modular_arithmetic_brackets", "01234+-*()_"

    def _draw_solved(self, rng: np.random.Generator, batch_size: int, length: int) -> tuple[Tokens, Tokens]:
        inputs, values = draw_expressions(rng, batch_size, length, self.symbols)
        return inputs, values[:, None]

    def _answer_text(self, text: str) -> int:
        return value_of(text)


class SolveEquation(_ExpressionTask):
    """The digit `x` that makes an equation true. Lengths below 3 are all zeros, with answer 0."""

    name, symbols = "solve_equation", "01234+-()x="

    def _draw_solved(self, rng: np.random.Generator, batch_size: int, length: int) -> tuple[Tokens, Tokens]:
        if length < 3:
            return np.zeros((batch_size, length), dtype=np.int64), np.zeros((batch_size, 1), dtype=np.int64)
        left, values = draw_expressions(rng, batch_size, length - 2, self.symbols)
        is_digit = left < MODULUS
        later_digit = is_digit & (np.arange(length - 2) >= rng.integers(length - 2, size=(batch_size, 1)))
        # The first digit from a random position on, or else the first of all.
        hidden = np.where(later_digit.any(axis=1), later_digit.argmax(axis=1), is_digit.argmax(axis=1))
        rows = np.arange(batch_size)
        targets = left[rows, hidden]
        left[rows, hidden] = self.symbols.index("x")
        equals = np.full(batch_size, self.symbols.index("="))
        return np.column_stack([left, equals, values]), targets[:, None]

    def _answer_text(self, text: str) -> int:
        if text in ("0", "00"):
            return 0
        if len(text) < 3 or text[-2] != "=" or text[-1] not in DIGITS:
            raise MalformedExpression("it must end in '=' and one digit")
        if text.count("x") != 1:
            raise MalformedExpression("it needs exactly one 'x'")
        offset = value_of(text[:-2], x=0)
        # Without multiplication the slope is 1 or -1, and so its own inverse.
        slope = value_of(text[:-2], x=1) - offset
        return (int(text[-1]) - offset) * slope % MODULUS
