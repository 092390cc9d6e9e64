"""The time loop that the four recurrent fast paths share, with its backward pass written by hand.

Activations are indexed (runs, features, batch). A step's record stores its features outermost, so that any
block of them is contiguous. It starts with the state, [one-hot token; 1; h], for which a single product
replaces the token look-up, the recurrent layer and the biases.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bgflab.models.base import SequenceModel
from bgflab.models.fast import FastPath, Weights
from bgflab.models.fast.dense import STEPS_PER_PRODUCT, Dense

relu_backward = torch.ops.aten.threshold_backward.grad_input


def softmax_backward(gradient: Tensor, shares: Tensor, out: Tensor) -> None:
    """Through a softmax over axis 0, into a contiguous tensor."""
    torch.ops.aten._softmax_backward_data.out(gradient, shares, 0, shares.dtype, grad_input=out)


class Scratch:
    """Memory kept between calls. On a CPU, faulting in fresh pages costs as much as the arithmetic."""

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def take(self, name: str, like: Tensor, *shape: int) -> Tensor:
        if not like.is_cpu:
            return like.new_empty(shape)
        size, buffer = math.prod(shape), self._buffers.get(name)
        if buffer is None or buffer.numel() < size or buffer.dtype != like.dtype:
            buffer = self._buffers[name] = like.new_empty(size)
        return buffer[:size].view(shape)


class Recurrence(FastPath):
    """Subclasses define one time step, forwards and backwards."""

    hidden_is_nonnegative = True

    def __init__(self, model: SequenceModel) -> None:
        self.model = model
        self.hidden_size = model.readout.in_features
        self.scratch = Scratch()

    @abstractmethod
    def matrices(self, weights: Weights) -> list[Tensor]:
        """First the core, which reads [token; 1; h], and then those of `layers`."""

    @abstractmethod
    def step(self, t: int) -> None:
        """Fill `hidden[t + 1]` from `state[t]`."""

    @abstractmethod
    def step_back(self, t: int) -> Tensor:
        """The gradient of the core's output at step t, as a new tensor, from `d_hidden` after it."""

    def start(self, input_length: int) -> None:
        """Set up whatever else the forward pass keeps."""

    def start_backward(self) -> None:
        """Set up whatever else the backward pass carries."""

    def rows_after_hidden(self, steps: int) -> int:
        """What a record holds besides the state."""
        return 0

    def extra_floats(self, steps: int) -> int:
        """What one example keeps per time step besides its record."""
        return 0

    def floats_per_example(self, input_length: int, training: bool) -> int:
        steps = self.model.padded_length(input_length)
        record = self.model.vocabulary_size + 1 + self.hidden_size + self.rows_after_hidden(steps)
        sequences = steps * (4 + self.model.vocabulary_size + 3 * self.model.task.output_size)
        # With `few_kernels`, gradients wait for their product, which copies both of its factors.
        slots = 4 + (steps + 3 * min(steps, STEPS_PER_PRODUCT) if training else 0)
        return (record + self.extra_floats(steps)) * slots + sequences

    def multiplications_per_example(self, input_length: int) -> int:
        readout = self.model.readout.weight.numel()
        matrices = sum(p.numel() for p in self.model.parameters() if p.ndim == 2) - readout
        answers = self.model.task.output_length(input_length)
        return matrices * (self.model.padded_length(input_length) - 1) + readout * answers

    def logits(self, weights: Weights, inputs: Tensor, noise: Sequence[Tensor] = ()) -> Tensor:
        readout = torch.cat([weights["readout.bias"][..., None], weights["readout.weight"]], dim=2)
        matrices = [*self.matrices(weights), readout]
        if matrices[0].requires_grad:
            logits = _Unrolled.apply(self, inputs, *matrices)
        else:
            logits = self.forward(inputs, matrices, keep_history=False)
        return logits.permute(1, 3, 0, 2)

    def history(self, name: str, *shape: int) -> Tensor:
        """A buffer with one slot per time step, or with two slots used in turn when evaluating."""
        return self.scratch.take(name, self.core.weight, self._slots, *shape)

    def by_step(self, history: Tensor) -> Sequence[Tensor]:
        return history.unbind() * -(-(self.steps + 2) // self._slots)

    def new_rows(self, rows: int) -> Tensor:
        """(runs, rows, batch), stored as a record is."""
        return self.core.weight.new_empty(rows, self.runs, self.batch_size).transpose(0, 1)

    def forward(self, inputs: Tensor, matrices: Sequence[Tensor], keep_history: bool) -> Tensor:
        self.runs, self.batch_size, input_length = inputs.shape
        channels = [on.permute(2, 0, 1) for on in self.model.channels(inputs)]
        vocabulary = torch.arange(self.model.vocabulary_size, device=inputs.device)
        one_hot = functools.reduce(
            torch.logical_or, [on[:, :, None] == vocabulary[:, None] for on in channels]
        )
        self.steps = len(one_hot)
        self._slots = self.steps + 1 if keep_history else 2
        self._first_answer = self.steps - self.model.task.output_length(input_length)
        self.few_kernels |= not inputs.is_cpu
        self.core, *self.layers, self._readout = (Dense(matrix, self.few_kernels) for matrix in matrices)

        one, end = len(vocabulary), self.core.weight.shape[2]
        records = self.history(
            "records", end + self.rows_after_hidden(self.steps), self.runs, self.batch_size
        )
        self.after_hidden = records[:, end:]
        records = records.transpose(1, 2)
        records[:, :, one] = 1
        # The first h is zero, so it is left out.
        self.state = [records[0, :, : one + 1], *self.by_step(records[:, :, :end])[1:]]
        self.hidden = self.by_step(records[:, :, one + 1 : end])
        self.one_and_hidden = self.by_step(records[:, :, one:end])
        self.from_hidden_on = records[:, :, one + 1 :]
        if keep_history:
            records[:-1, :, :one] = one_hot
        self.start(input_length)

        classes = self._readout.weight.shape[1]
        logits = records.new_empty(self.steps - self._first_answer, self.runs, classes, self.batch_size)
        for t in range(self.steps):
            if not keep_history:
                records[t % 2, :, :one] = one_hot[t]
            self.step(t)
            if t >= self._first_answer:
                self._readout(self._rectified(t + 1), out=logits[t - self._first_answer])
        return logits

    def backward(self, d_logits: Tensor) -> list[Tensor]:
        for layer in (self.core, self._readout):
            layer.start_backward(slice(-self.hidden_size, None))
        self.d_hidden = d_logits.new_zeros(self.runs, self.hidden_size, self.batch_size)
        self.start_backward()

        d_answers = d_logits.contiguous().unbind()
        for t in reversed(range(self.steps)):
            if t >= self._first_answer:
                self._readout_back(t + 1, d_answers[t - self._first_answer])
            d_core = self.step_back(t)
            self.core.accumulate(self.state[t], d_core)
            if t:
                torch.bmm(self.core.transposed, d_core, out=self.d_hidden)
        return [layer.gradient() for layer in (self.core, *self.layers, self._readout)]

    def _rectified(self, t: int) -> Tensor:
        return self.one_and_hidden[t] if self.hidden_is_nonnegative else self.one_and_hidden[t].relu()

    def _readout_back(self, t: int, d_answer: Tensor) -> None:
        self._readout.accumulate(self._rectified(t), d_answer)
        if self.hidden_is_nonnegative:
            self.d_hidden.baddbmm_(self._readout.transposed, d_answer)
        else:
            d_shown = torch.bmm(self._readout.transposed, d_answer)
            self.d_hidden.add_(relu_backward(d_shown, self.hidden[t], 0, grad_input=d_shown))


class _Unrolled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recurrence: Recurrence, inputs: Tensor, *matrices: Tensor) -> Tensor:
        ctx.recurrence = recurrence
        # The buffers are float32, and on a GPU casts would only add kernels to wait for.
        with torch.autocast(inputs.device.type, enabled=False):
            return recurrence.forward(inputs, [matrix.detach() for matrix in matrices], keep_history=True)

    @staticmethod
    def backward(ctx: Any, d_logits: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.recurrence.backward(d_logits)
