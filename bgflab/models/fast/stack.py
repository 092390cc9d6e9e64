"""One step of the Stack-RNN, on only the cells that are filled and can still reach the top."""

import torch
from torch import Tensor

from bgflab.models.fast import Weights
from bgflab.models.fast.cells import FastRNN
from bgflab.models.fast.recurrence import softmax_backward, with_bias
from bgflab.models.memory import StackRNN

_MOVES = 3


class FastStackRNN(FastRNN):
    """A step's stack is (rows, runs, batch): three logits, the value to push, the live cells, and zeros.

    Push, keep and pop are then three overlapping windows, each a cell further down.
    """

    model: StackRNN

    def __init__(self, model: StackRNN) -> None:
        super().__init__(model)
        self.read_size = model.cell_size

    def extra_floats(self, steps: int) -> int:
        return (min(self.model.cell_count(steps), steps // 2) + 4) * self.read_size

    def matrices(self, weights: Weights) -> list[Tensor]:
        push, pop, keep = with_bias(weights, "action").split(1, dim=1)
        return [*super().matrices(weights), torch.cat([push, keep, pop, with_bias(weights, "value")], dim=1)]

    def start(self, input_length: int) -> None:
        cells = self.model.cell_count(self.steps)
        self.live_rows = [self.read_size * min(t, self.steps - t, cells) for t in range(self.steps + 1)]
        self.top = _MOVES + self.read_size
        rows = self.top + max(self.live_rows) + 2 * self.read_size
        self.stack = self.by_step(self.history("stacks", rows, self.runs, self.batch_size).zero_())
        self.shares = self.by_step(self.history("shares", _MOVES, 1, self.runs, self.batch_size))

    def _outcomes(self, t: int) -> Tensor:
        """(moves, rows, runs, batch), as a view."""
        windows = self.stack[t][_MOVES:].unfold(0, self.live_rows[t + 1], self.read_size)
        return windows[:_MOVES].movedim(3, 1)

    def step(self, t: int) -> None:
        super().step(t)
        if rows := self.live_rows[t + 1]:
            old, new = self.stack[t], self.stack[t + 1][self.top :]
            self.layers[0](self.one_and_hidden[t + 1], out=old[: self.top].transpose(0, 1))
            torch.softmax(old[:_MOVES, None], dim=0, out=self.shares[t])
            torch.sum(self._outcomes(t) * self.shares[t], dim=0, out=new[:rows])
            self.read[t + 1].copy_(new[: self.read_size])

    def start_backward(self) -> None:
        self.d_stack = torch.zeros_like(self.stack[0])
        self.d_by_move = self.d_stack.new_zeros(_MOVES, *self.d_stack[_MOVES:].shape)

    def step_back(self, t: int) -> Tensor:
        if rows := self.live_rows[t + 1]:
            d_new, d_old = self.d_stack[self.top :][:rows], self.d_stack[_MOVES:]
            d_new[: self.read_size].add_(self.d_read)
            d_shares = (self._outcomes(t) * d_new).sum(dim=1, keepdim=True)
            softmax_backward(d_shares, self.shares[t], out=self.d_stack[:_MOVES, None])

            # Each move's part is written where its window lies, so that one sum adds them up.
            by_move, by_row, *others = self.d_by_move.stride()
            strides = (by_move + self.read_size * by_row, by_row, *others)
            torch.mul(d_new, self.shares[t], out=self.d_by_move.as_strided((_MOVES, *d_new.shape), strides))
            needed = self.read_size + self.live_rows[t]
            torch.sum(self.d_by_move[:, :needed], dim=0, out=d_old[:needed])

            d_heads = self.d_stack[: self.top].transpose(0, 1)
            self.layers[0].backward(self.one_and_hidden[t + 1], d_heads, add_to=self.d_hidden)
        return super().step_back(t)
