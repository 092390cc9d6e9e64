"""Arithmetic on binary numbers, done in Python's integers so that it is exact at any length."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from bgflab.tasks.base import Task, Tokens

OPERATOR = END = 2


def _to_numbers(bits: NDArray[np.bool_]) -> list[int]:
    """Each row as an integer, least significant bit first."""
    packed = np.packbits(bits, axis=1, bitorder="little")
    raw, size = packed.tobytes(), packed.shape[1]
    return [int.from_bytes(raw[start : start + size], "little") for start in range(0, len(raw), size)]


def _to_bits(numbers: list[int], width: int) -> Tokens:
    size = -(-width // 8)
    raw = np.frombuffer(b"".join([number.to_bytes(size, "little") for number in numbers]), dtype=np.uint8)
    return np.unpackbits(raw.reshape(-1, size), axis=1, count=width, bitorder="little").astype(np.int64)


def _nonzero_bits(rng: np.random.Generator, field: NDArray[np.bool_]) -> Tokens:
    """Uniform bits where `field` is set, with at least one 1 in each row."""
    bits = np.zeros(field.shape, dtype=bool)
    rows = np.arange(len(field))
    while rows.size:
        bits[rows] = rng.integers(2, size=(rows.size, field.shape[1]), dtype=bool) & field[rows]
        rows = rows[~bits[rows].any(axis=1)]
    return bits.astype(np.int64)


class _BinaryOperation(Task):
    """Two numbers around an operator, least significant bit first. Up to length 2, one number alone."""

    level, input_size, output_size = "CS", 3, 3
    end_token = END

    @abstractmethod
    def _apply(self, left: int, right: int) -> int: ...

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        if length <= 2:
            return _to_bits(rng.integers(2**length - 1, size=batch_size).tolist(), length)
        offset = np.arange(length) - rng.integers(1, length - 1, size=(batch_size, 1))
        return _nonzero_bits(rng, offset < 0) + OPERATOR * (offset == 0) + _nonzero_bits(rng, offset > 0)

    def answer(self, inputs: Tokens) -> Tokens:
        results = _to_numbers(inputs == 1)
        if inputs.shape[1] > 2:
            splits = (inputs == OPERATOR).argmax(axis=1).tolist()
            results = [
                self._apply(both & ((1 << split) - 1), both >> (split + 1))
                for both, split in zip(results, splits, strict=True)
            ]
        targets = _to_bits(results, self.output_length(inputs.shape[1]))
        targets[np.arange(len(inputs)), [result.bit_length() or 1 for result in results]] = END
        return targets

    def _check(self, inputs: Tokens) -> None:
        is_operator = inputs == OPERATOR
        one_inside = is_operator.sum(axis=1) == (inputs.shape[1] > 2)
        valid = one_inside & ~is_operator[:, 0] & ~is_operator[:, -1]
        self._require(valid, inputs, f"it needs one {self.symbols[OPERATOR]!r} between two binary numbers")


class BinaryAddition(_BinaryOperation):
    """The sum, least significant bit first."""

    name, symbols = "binary_addition", "01+"

    def output_length(self, input_length: int) -> int:
        return input_length + 1

    def _apply(self, left: int, right: int) -> int:
        return left + right


class BinaryMultiplication(_BinaryOperation):
    """The product, least significant bit first."""

    name, symbols = "binary_multiplication", "01*"

    def output_length(self, input_length: int) -> int:
        return input_length

    def answer(self, inputs: Tokens) -> Tokens:
        if inputs.shape[1] > 2:
            return super().answer(inputs)
        # The benchmark answers a lone number with zeros.
        targets = np.zeros_like(inputs)
        targets[:, -1] = END
        return targets

    def _apply(self, left: int, right: int) -> int:
        return left * right


class ComputeSqrt(Task):
    """The square root, rounded down. Unlike the other two, most significant bit first."""

    name, level, input_size, output_size = "compute_sqrt", "CS", 2, 2

    def output_length(self, input_length: int) -> int:
        return (input_length + 1) // 2

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        return _nonzero_bits(rng, np.ones((batch_size, length), dtype=bool))

    def answer(self, inputs: Tokens) -> Tokens:
        roots = [math.isqrt(number) for number in _to_numbers(inputs[:, ::-1] == 1)]
        return _to_bits(roots, self.output_length(inputs.shape[1]))[:, ::-1]
