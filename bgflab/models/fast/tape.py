"""One step of the Tape-RNN, with the tape kept as its Fourier transform.

A mixture of rolls is a circular convolution, so there it is one elementwise product. Overwriting cell 0 adds
the same number to every frequency, and reading it is a weighted sum of the frequencies' real parts.
"""

import math

import torch
from torch import Tensor

from bgflab.models.fast import Weights
from bgflab.models.fast.cells import FastRNN
from bgflab.models.fast.recurrence import add_product, relu_backward, softmax_backward, with_bias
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
        layers = ("value.0", "value.2", "value.4", "action")
        return [*super().matrices(weights), *(with_bias(weights, layer) for layer in layers)]

    def start(self, input_length: int) -> None:
        cells, like = self.model.cell_count(self.steps), self.core.weight
        frequencies = torch.arange(cells // 2 + 1, device=like.device)
        turns = torch.stack([frequencies * shift % cells for shift in tape_shifts(input_length)], dim=1)
        angles = turns.to(like.dtype) * (-2 * math.pi / cells)
        self.roll_spectra = torch.cat([angles.cos(), angles.sin()])
        # Frequencies other than 0 and cells / 2 also stand for their mirror images.
        self.read_weights = (1 + (2 * frequencies % cells > 0)).to(like.dtype) / cells

        tapes = self.history("tapes", 2, len(frequencies), self.read_size, self.runs, self.batch_size)
        tapes[0] = 0
        self.real, self.imaginary = self.by_step(tapes[:, 0]), self.by_step(tapes[:, 1])
        self.tape = self.by_step(tapes)
        activations = self.history("mlp", 2, self.runs, 1 + TAPE_MLP_WIDTH, self.batch_size)
        activations[:, :, :, 0] = 1
        self.mlp_inputs = [self.one_and_hidden[1:], *(self.by_step(activations[:, i]) for i in (0, 1))]
        self.mlp_hidden = [self.by_step(activations[:, i, :, 1:]) for i in (0, 1)]
        self.shares = self.by_step(self.history("shares", 5, self.runs, self.batch_size))
        self.value, self.action = (layer.output.transpose(0, 1) for layer in self.layers[2:])
        self.kernel = like.new_empty(2 * len(frequencies), self.runs * self.batch_size)
        self.kernel_parts = self.kernel.view(2, -1, 1, self.runs, self.batch_size).unbind()
        self.change = like.new_empty(self.read_size, self.runs, self.batch_size)

    def _convolve(self, t: int, tape: Tensor, out: Tensor, sign: int) -> None:
        """Multiply by step t's kernel, or with `sign` -1 by its conjugate."""
        torch.mm(self.roll_spectra, self.shares[t].flatten(1), out=self.kernel)
        kernel_real, kernel_imaginary = self.kernel_parts
        real, imaginary = tape.unbind()
        out_real, out_imaginary = torch.mul(tape, kernel_real, out=out).unbind()
        out_real.addcmul_(imaginary, kernel_imaginary, value=-sign)
        out_imaginary.addcmul_(real, kernel_imaginary, value=sign)

    def step(self, t: int) -> None:
        super().step(t)
        if t == self.steps - 1:
            return
        for i in (0, 1):
            torch.clamp_min(self.layers[i](self.mlp_inputs[i][t]), 0, out=self.mlp_hidden[i][t])
        self.layers[2](self.mlp_inputs[2][t])
        self.layers[3](self.one_and_hidden[t + 1])
        torch.softmax(self.action, dim=0, out=self.shares[t])

        self.real[t].add_(torch.sub(self.value, self.read[t], out=self.change))
        self._convolve(t, self.tape[t], self.tape[t + 1], sign=1)
        torch.mm(self.read_weights[None], self.real[t + 1].flatten(1), out=self.change.view(1, -1))
        self.read[t + 1].copy_(self.change)

    def start_backward(self) -> None:
        self.d_tape, self.spare = torch.zeros_like(self.tape[0]), torch.empty_like(self.tape[0])
        self.change.zero_()

    def step_back(self, t: int) -> Tensor:
        if t < self.steps - 1:
            self._tape_back(t)
            self._heads_back(t)
        return super().step_back(t)

    def _tape_back(self, t: int) -> None:
        """Leaves the gradients of the value and of the action's logits in those layers' outputs."""
        d_real, d_imaginary = self.d_tape.unbind()
        # What step t read fed both the RNN and the next overwrite.
        d_real.addcmul_(self.read_weights.view(-1, 1, 1, 1), torch.sub(self.d_read, self.change))
        along, across = torch.mul(self.d_tape, self.real[t], out=self.spare).unbind()
        along.addcmul_(d_imaginary, self.imaginary[t])
        across.addcmul_(d_real, self.imaginary[t], value=-1)
        d_shares = self.roll_spectra.T @ self.spare.sum(dim=2).view(self.kernel.shape)
        self.action.copy_(softmax_backward(d_shares.view_as(self.shares[t]), self.shares[t]))

        self._convolve(t, self.d_tape, self.spare, sign=-1)
        self.d_tape, self.spare = self.spare, self.d_tape
        self.value.copy_(torch.sum(self.d_tape[0], dim=0, out=self.change))

    def _heads_back(self, t: int) -> None:
        first, _, _, action = self.layers
        for i in (2, 1):
            layer, d_below = self.layers[i], self.layers[i - 1].output
            layer.accumulate(self.mlp_inputs[i][t], layer.output)
            torch.bmm(layer.transposed, layer.output, out=d_below)
            relu_backward(d_below, self.mlp_hidden[i - 1][t], 0, grad_input=d_below)
        for layer in (first, action):
            layer.accumulate(self.one_and_hidden[t + 1], layer.output)
            add_product(self.d_hidden, layer.transposed, layer.output)
