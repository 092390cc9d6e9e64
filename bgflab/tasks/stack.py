"""Stack Manipulation."""

import numpy as np

from bgflab.tasks.base import Task, Tokens

POP, PUSH_0 = 2, 3
END = 2


class StackManipulation(Task):
    """A stack of bits, bottom first, then pops (`-`) and pushes of 0 (`a`) or 1 (`b`). Answer top first."""

    name, level, input_size, output_size = "stack_manipulation", "CF", 5, 3
    symbols = "01-ab"
    end_token = END

    def output_length(self, input_length: int) -> int:
        return input_length + 1

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        bits = rng.integers(2, size=(batch_size, length))
        actions = rng.integers(POP, self.input_size, size=(batch_size, length))
        initial_depth = rng.integers(1, max(length, 2), size=(batch_size, 1))
        return np.where(np.arange(length) < initial_depth, bits, actions)

    def answer(self, inputs: Tokens) -> Tokens:
        pushes = inputs != POP
        walk = np.cumsum(2 * pushes - 1, axis=1)
        # Popping an empty stack does nothing, which lifts the walk by its lowest point so far.
        depth = walk - np.minimum(np.minimum.accumulate(walk, axis=1), 0)
        lowest_from_here = np.minimum.accumulate(depth[:, ::-1], axis=1)[:, ::-1]
        rows, kept = np.nonzero(pushes & (depth == lowest_from_here))

        targets = np.zeros((len(inputs), inputs.shape[1] + 1), dtype=np.int64)
        targets[rows, depth[rows, -1] - depth[rows, kept]] = inputs[rows, kept] % PUSH_0
        targets[np.arange(len(inputs)), depth[:, -1]] = END
        return targets

    def _check(self, inputs: Tokens) -> None:
        is_action = inputs >= POP
        in_order = (is_action[:, 1:] >= is_action[:, :-1]).all(axis=1)
        self._require(in_order, inputs, "the stack's bits must all come before the actions")
