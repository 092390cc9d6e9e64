"""One step of the Tape-RNN, with the tape kept as its Fourier transform.

A mixture of rolls is a circular convolution, so there it is one elementwise product. Each frequency is kept
times its weight in cell 0. Reading that cell is then a sum of real parts, and overwriting it adds to them.
"""

import math

import torch
from torch import Tensor

from bgflab.models.fast import Weights
from bgflab.models.fast.cells import FastRNN
from bgflab.models.fast.recurrence import relu_backward, softmax_backward, with_bias
from bgflab.models.memory import TAPE_MLP_WIDTH, TapeRNN, tape_shifts


class FastTapeRNN(FastRNN):
    """A step's tape is (2, frequencies, cell, runs, batch): real parts, then imaginary parts."""

    model: TapeRNN

    def __init__(self, model: TapeRNN) -> None:
        super().__init__(model)
        self.read_size = model.cell_size

    def extra_floats(self, steps: int) -> int:
        return (self.model.cell_count(steps) + 2) * (self.read_size + 1) + 2 * TAPE_MLP_WIDTH + 7

    def matrices(self, weights: Weights) -> list[Tensor]:
        first, *others = (with_bias(weights, f"value.{index}") for index in (0, 2, 4))
        return [*super().matrices(weights), torch.cat([with_bias(weights, "action"), first], dim=1), *others]

    def start(self, input_length: int) -> None:
        cells, like = self.model.cell_count(self.steps), self.core.weight
        frequencies = torch.arange(cells // 2 + 1, device=like.device)
        turns = torch.stack([frequencies * shift % cells for shift in tape_shifts(input_length)], dim=1)
        angles = turns.to(like.dtype) * (-2 * math.pi / cells)
        cos, sin = angles.cos(), angles.sin()
        # Each roll's factor at each frequency, as the 2 × 2 matrix of a complex number.
        self.roll_spectra = torch.cat([cos, sin, -sin, cos])
        # Frequencies other than 0 and cells / 2 also stand for their mirror images.
        self.in_first_cell = ((1 + (2 * frequencies % cells > 0)).to(like.dtype) / cells).view(-1, 1, 1, 1)

        tapes = self.history("tapes", 2, len(frequencies), self.read_size, self.runs, self.batch_size)
        tapes[0] = 0
        self.tape = self.by_step(tapes)
        activations = self.history("mlp", 2, self.runs, 1 + TAPE_MLP_WIDTH, self.batch_size)
        activations[:, :, :, 0] = 1
        self.mlp_inputs = [self.by_step(activations[:, i]) for i in (0, 1)]
        self.mlp_hidden = [self.by_step(activations[:, i, :, 1:]) for i in (0, 1)]
        self.shares = self.by_step(self.history("shares", 5, self.runs, self.batch_size))
        heads = like.new_empty(5 + TAPE_MLP_WIDTH, self.runs, self.batch_size)
        self.action, self.heads = heads[:5], heads.transpose(0, 1)
        self.value = self.layers[2].output.transpose(0, 1)

    def _kernel(self, t: int) -> Tensor:
        """(part read, part written, frequencies, 1, runs, batch)"""
        return (self.roll_spectra @ self.shares[t].flatten(1)).view(2, 2, -1, 1, self.runs, self.batch_size)

    def step(self, t: int) -> None:
        super().step(t)
        if t == self.steps - 1:
            return
        below = self.layers[0](self.one_and_hidden[t + 1], out=self.heads)[:, 5:]
        torch.softmax(self.action, dim=0, out=self.shares[t])
        for i in (0, 1):
            torch.clamp_min(below, 0, out=self.mlp_hidden[i][t])
            below = self.layers[i + 1](self.mlp_inputs[i][t])

        old, new, kernel = self.tape[t], self.tape[t + 1], self._kernel(t)
        old[0].addcmul_(self.in_first_cell, self.value.sub_(self.read[t]))
        torch.mul(old[0], kernel[0], out=new).addcmul_(old[1], kernel[1])
        torch.sum(new[0], dim=0, out=self.read[t + 1])

    def start_backward(self) -> None:
        self.d_tape, self.spare = torch.zeros_like(self.tape[0]), torch.empty_like(self.tape[0])
        self.value.zero_()
        # The tape and its gradient are each weighted, so their product is weighted once too often.
        self.unweighted_spectra = (self.roll_spectra / self.in_first_cell.view(-1, 1).repeat(4, 1)).T

    def step_back(self, t: int) -> Tensor:
        if t < self.steps - 1:
            self._tape_back(t)
            d_above = self.layers[2].output
            for i, d_below in ((1, self.layers[1].output), (0, self.heads[:, 5:])):
                self.layers[i + 1].accumulate(self.mlp_inputs[i][t], d_above)
                d_rectified = torch.bmm(self.layers[i + 1].transposed, d_above)
                d_above = relu_backward(d_rectified, self.mlp_hidden[i][t], 0, grad_input=d_below)
            self.layers[0].backward(self.one_and_hidden[t + 1], self.heads, add_to=self.d_hidden)
        return super().step_back(t)

    def _tape_back(self, t: int) -> None:
        """Leaves the gradients of the value and of the action's logits where those were."""
        old, d_new, kernel = self.tape[t], self.d_tape, self._kernel(t)
        # What step t read fed both the RNN and the next overwrite.
        d_new[0].addcmul_(self.in_first_cell, self.d_read - self.value)
        d_kernel = (old[:, None] * d_new).sum(dim=3).flatten(0, 2).flatten(1)
        d_shares = (self.unweighted_spectra @ d_kernel).view_as(self.action)
        softmax_backward(d_shares, self.shares[t], out=self.action)

        d_old = torch.mul(d_new[0], kernel[:, 0], out=self.spare).addcmul_(d_new[1], kernel[:, 1])
        self.d_tape, self.spare = d_old, d_new
        torch.sum(d_old[0], dim=0, out=self.value)
