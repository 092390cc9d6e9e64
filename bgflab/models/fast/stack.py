"""The Stack-RNN's memory, on only the cells that are filled and can still reach the top."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bgflab.models.fast import Weights
from bgflab.models.fast.memory import FastMemoryRNN
from bgflab.models.fast.recurrence import softmax_backward

_MOVES = 3


class FastStackRNN(FastMemoryRNN):
    """After h, a record has three logits, the value to push, the cells before that push, and zeros.

    Push, keep and pop are then three overlapping windows, each a cell further down.
    """

    def rows_after_hidden(self, steps: int) -> int:
        return _MOVES + (min(self.model.cell_count(steps), steps // 2) + 3) * self.model.cell_size

    def extra_floats(self, steps: int) -> int:
        return _MOVES

    def heads(self, weights: Weights) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        def rows(kind: str) -> list[Tensor]:
            push, pop, keep = weights[f"action.{kind}"].split(1, dim=1)
            return [push, keep, pop, weights[f"value.{kind}"]]

        return rows("bias"), rows("weight")

    def start(self, input_length: int) -> None:
        super().start(input_length)
        self.cell, cells = self.model.cell_size, self.model.cell_count(self.steps)
        self.live_rows = [self.cell * min(t, self.steps - t, cells) for t in range(self.steps)]
        self.rest = self.by_step(self.after_hidden)[1:]
        self.cells_after = self.by_step(self.after_hidden[:, _MOVES + self.cell :].zero_())[2:]
        self.shares = self.by_step(self.history("shares", _MOVES, 1, self.runs, self.batch_size))

    def _outcomes(self, t: int) -> Tensor:
        """(moves, rows, runs, batch), as a view."""
        return self.rest[t][_MOVES:].unfold(0, self.live_rows[t], self.cell)[:_MOVES].movedim(3, 1)

    def rewrite(self, t: int) -> None:
        torch.softmax(self.rest[t][:_MOVES, None], dim=0, out=self.shares[t])
        torch.sum(self._outcomes(t) * self.shares[t], dim=0, out=self.cells_after[t][: self.live_rows[t]])

    def read(self, t: int) -> Tensor:
        return self.cells_after[t][: self.cell].transpose(0, 1)

    def start_backward(self) -> None:
        super().start_backward()
        self.d_cells = torch.zeros_like(self.rest[0][: self.cell])
        self.d_by_move = self.d_cells.new_zeros(_MOVES, *self.rest[0][_MOVES:].shape)

    def rewrite_back(self, t: int, d_next: Tensor, d_rest: Tensor) -> None:
        d_new = self.d_cells
        d_new[: self.cell].transpose(0, 1).baddbmm_(self.reader.transposed, d_next)
        d_shares = (self._outcomes(t) * d_new).sum(dim=1, keepdim=True)
        softmax_backward(d_shares, self.shares[t], out=d_rest[:_MOVES, None])

        # Each move's part is written where its window lies, so that one sum adds them up.
        by_move, by_row, *others = self.d_by_move.stride()
        strides = (by_move + self.cell * by_row, by_row, *others)
        torch.mul(d_new, self.shares[t], out=self.d_by_move.as_strided((_MOVES, *d_new.shape), strides))
        needed = self.cell + self.live_rows[t - 1]
        d_old = torch.sum(self.d_by_move[:, :needed], dim=0, out=d_rest[_MOVES : _MOVES + needed])
        self.d_cells = d_old[self.cell :]
