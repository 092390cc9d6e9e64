"""Tasks that copy, reorder, complete or compare the halves of a string."""

import numpy as np

from bgflab.tasks.base import Task, Tokens

HIDDEN, PADDING = 2, 3


class _Reordering(Task):
    def output_length(self, input_length: int) -> int:
        return input_length


class ReverseString(_Reordering):
    """The string backwards."""

    name, level, input_size, output_size = "reverse_string", "CF", 2, 2

    def answer(self, inputs: Tokens) -> Tokens:
        return inputs[:, ::-1]


class OddsFirst(_Reordering):
    """The bits at odd positions, counting from zero, then those at even ones."""

    name, level, input_size, output_size = "odds_first", "CS", 2, 2

    def answer(self, inputs: Tokens) -> Tokens:
        return np.hstack([inputs[:, 1::2], inputs[:, ::2]])


class BucketSort(_Reordering):
    """The digits in ascending order."""

    name, level, input_size, output_size = "bucket_sort", "CS", 5, 5

    def answer(self, inputs: Tokens) -> Tokens:
        return np.sort(inputs, axis=1)


class DuplicateString(Task):
    """The string twice."""

    name, level, input_size, output_size = "duplicate_string", "CS", 2, 2

    def output_length(self, input_length: int) -> int:
        return 2 * input_length

    def answer(self, inputs: Tokens) -> Tokens:
        return np.hstack([inputs, inputs])


class MissingDuplicate(Task):
    """The one hidden bit of a word written twice. Odd lengths end in a padding token."""

    name, level, input_size, output_size = "missing_duplicate", "CS", 4, 2
    symbols = "01_."

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        if length == 1:
            return np.ones((batch_size, 1), dtype=np.int64)
        word = rng.integers(2, size=(batch_size, length // 2))
        inputs = np.hstack([word, word, np.full((batch_size, length % 2), PADDING)])
        inputs[np.arange(batch_size), rng.integers(2 * word.shape[1], size=batch_size)] = HIDDEN
        return inputs

    def answer(self, inputs: Tokens) -> Tokens:
        half = inputs.shape[1] // 2
        if half == 0:
            return inputs
        hidden = (inputs == HIDDEN).argmax(axis=1, keepdims=True)
        return np.take_along_axis(inputs, (hidden + half) % (2 * half), axis=1)

    def _check(self, inputs: Tokens) -> None:
        half = inputs.shape[1] // 2
        if half == 0:
            self._require(inputs[:, 0] == 1, inputs, "the only input of length 1 is '1'")
            return
        _require_padding(self, inputs)
        self._require((inputs == HIDDEN).sum(axis=1) == 1, inputs, "exactly one bit must be hidden by '_'")
        differences = (inputs[:, :half] != inputs[:, half : 2 * half]).sum(axis=1)
        self._require(differences == 1, inputs, "the two halves must agree outside the hidden bit")


class DoubledWord(Task):
    """Whether the bits are a word written twice. Odd lengths end in a padding token.

    A negative is a doubled word with a 0 and a 1 of one half swapped, so each half keeps its counts.
    """

    name, level, input_size, output_size = "doubled_word", "CS", 3, 2
    symbols = "01."

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        half, rows = length // 2, np.arange(batch_size)
        word = rng.integers(2, size=(batch_size, half))
        # A word of one symbol has no negative, so among the positives it would give the answer away.
        while half > 1 and (is_flat := np.ptp(word, axis=1) == 0).any():
            word[is_flat] = rng.integers(2, size=(is_flat.sum(), half))
        halves = np.stack([word, word], axis=1)
        if half > 1:
            is_negative, side = rng.integers(2, size=(2, batch_size))
            for bit in (0, 1):
                place = ((word == bit) + rng.random(word.shape)).argmax(axis=1)
                halves[rows, side, place] ^= is_negative
        padding = np.full((batch_size, length % 2), self.symbols.index("."))
        return np.hstack([halves.reshape(batch_size, 2 * half), padding])

    def answer(self, inputs: Tokens) -> Tokens:
        half = inputs.shape[1] // 2
        return np.array((inputs[:, :half] == inputs[:, half : 2 * half]).all(axis=1, keepdims=True), np.int64)

    def _check(self, inputs: Tokens) -> None:
        _require_padding(self, inputs)


def _require_padding(task: Task, inputs: Tokens) -> None:
    length = inputs.shape[1]
    is_right = (inputs == task.symbols.index(".")) == (np.arange(length) >= length - length % 2)
    task._require(is_right.all(axis=1), inputs, "'.' must end an odd-length input and stand nowhere else")
