"""One step of the Stack-RNN, on only the cells that are filled and can still reach the top."""

import torch
from torch import Tensor

from bgflab.models.fast import Weights
from bgflab.models.fast.cells import FastRNN
from bgflab.models.fast.recurrence import add_product, softmax_backward, with_bias
from bgflab.models.memory import StackRNN


class FastStackRNN(FastRNN):
    """A step's stack is (rows, cell, runs, batch): the value to push, the live cells, two rows of zeros.

    Push, keep and pop are then the same rows shifted by 0, 1 and 2.
    """

    model: StackRNN

    def __init__(self, model: StackRNN) -> None:
        super().__init__(model)
        self.read_size = model.cell_size

    def extra_floats(self, steps: int) -> int:
        return (min(self.model.cell_count(steps), steps // 2) + 4) * self.read_size

    def matrices(self, weights: Weights) -> list[Tensor]:
        heads = torch.cat([with_bias(weights, "value"), with_bias(weights, "action")], dim=1)
        return [*super().matrices(weights), heads]

    def start(self, input_length: int) -> None:
        cells = self.model.cell_count(self.steps)
        self.depth = [min(t, self.steps - t, cells) for t in range(self.steps + 1)]
        stacks = self.history("stacks", max(self.depth) + 3, self.read_size, self.runs, self.batch_size)
        self.stack = self.by_step(stacks)
        self.shares: list[Tensor] = []
        self.value, self.action = self.layers[0].output.transpose(0, 1).split([self.read_size, 3])
        self.keeps_history = len(stacks) > 2

    def step(self, t: int) -> None:
        super().step(t)
        depth = self.depth[t + 1]
        if depth == 0:
            return
        self.layers[0](self.one_and_hidden[t + 1])
        shares = self.action.softmax(dim=0)
        if self.keeps_history:
            self.shares.append(shares)
        push, pop, keep = shares.unbind()
        old = self.stack[t]
        old[0] = self.value
        if depth >= self.depth[t]:
            old[1 + self.depth[t] : depth + 2].zero_()
        new = torch.mul(old[:depth], push, out=self.stack[t + 1][1 : depth + 1])
        new.addcmul_(old[1 : depth + 1], keep).addcmul_(old[2 : depth + 2], pop)
        self.read[t + 1].copy_(new[0])

    def start_backward(self) -> None:
        self.d_stack = torch.zeros_like(self.stack[0])

    def step_back(self, t: int) -> Tensor:
        depth = self.depth[t + 1]
        if depth:
            old, d_new = self.stack[t], self.d_stack[1 : depth + 1]
            d_new[0].add_(self.d_read)
            d_shares = torch.empty_like(self.shares[t])
            for d_share, shift in zip(d_shares.unbind(), (0, 2, 1), strict=True):
                torch.sum(d_new * old[shift : shift + depth], dim=(0, 1), out=d_share)
            push, pop, keep = self.shares[t].unbind()
            d_old = self.d_stack = old.new_empty(depth + 2, *old.shape[1:])
            torch.mul(d_new, push, out=d_old[:depth])
            d_old[depth:].zero_()
            d_old[1:-1].addcmul_(d_new, keep)
            d_old[2:].addcmul_(d_new, pop)

            heads = self.layers[0]
            self.value.copy_(d_old[0])
            self.action.copy_(softmax_backward(d_shares, self.shares[t]))
            heads.accumulate(self.one_and_hidden[t + 1], heads.output)
            add_product(self.d_hidden, heads.transposed, heads.output)
        return super().step_back(t)
