"""Counting tasks that a finite automaton solves."""

from bgflab.tasks.base import Task, Tokens


class EvenPairs(Task):
    """The number of unequal neighbours, mod 2."""

    name, level, input_size, output_size = "even_pairs", "R", 2, 2

    def answer(self, inputs: Tokens) -> Tokens:
        # Each unequal pair flips the bit, so only the two ends matter.
        return inputs[:, :1] ^ inputs[:, -1:]


class ParityCheck(Task):
    """The number of ones, mod 2."""

    name, level, input_size, output_size = "parity_check", "R", 2, 2

    def answer(self, inputs: Tokens) -> Tokens:
        return inputs.sum(axis=1, keepdims=True) % 2


class CycleNavigation(Task):
    """The position on a cycle of five after moves of -1, 0 and +1."""

    name, level, input_size, output_size = "cycle_navigation", "R", 3, 5
    symbols = "<.>"

    def answer(self, inputs: Tokens) -> Tokens:
        return (inputs - 1).sum(axis=1, keepdims=True) % 5
