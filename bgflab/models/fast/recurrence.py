"""The time loop that the four recurrent fast paths share, with its backward pass written by hand.

Activations are laid out (runs, features, batch), so that any block of features is contiguous within a run.
One step's state is [1; h; what was read from memory; one-hot token]. A single product then replaces the
token look-up, the recurrent layer and the biases, and the leading 1 gives layers that read h their bias.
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

relu_backward = torch.ops.aten.threshold_backward.grad_input


def with_bias(weights: Weights, layer: str) -> Tensor:
    """A Linear layer as one matrix, for inputs that start with a constant 1."""
    return torch.cat([weights[f"{layer}.bias"][..., None], weights[f"{layer}.weight"]], dim=2)


def softmax_backward(gradient: Tensor, shares: Tensor, out: Tensor) -> None:
    """Through a softmax over axis 0, into a contiguous tensor."""
    torch.ops.aten._softmax_backward_data.out(gradient, shares, 0, shares.dtype, grad_input=out)


class Dense:
    """y = W x at every time step, and the sum of W's gradient over the steps."""

    def __init__(self, weight: Tensor, batch_size: int, gradient_for: slice) -> None:
        self.weight = weight
        self.output = weight.new_empty(*weight.shape[:2], batch_size)
        self._gradient_for = gradient_for

    def __call__(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """An x with fewer rows than W has columns stands for the last ones, after zeros."""
        rows = x.shape[1]
        weight = self.weight if rows == self.weight.shape[2] else self.weight[:, :, -rows:]
        return torch.bmm(weight, x, out=self.output if out is None else out)

    def start_backward(self) -> None:
        runs, outputs, inputs = self.weight.shape
        self.transposed = self.weight[:, :, self._gradient_for].mT.contiguous()
        # BLAS is fastest when the result's rows are long and of a round length, which `inputs` is not.
        self._by_input = outputs >= 16
        shape = (runs, inputs, outputs) if self._by_input else (runs, outputs, inputs)
        self._gradient = self.weight.new_zeros(shape)

    def accumulate(self, x: Tensor, d_output: Tensor) -> None:
        if x.shape[1] < self.weight.shape[2]:
            self.gradient.mT[:, -x.shape[1] :].add_(torch.bmm(x, d_output.mT))
        elif self._by_input:
            self._gradient.baddbmm_(x, d_output.mT)
        else:
            self._gradient.baddbmm_(d_output, x.mT)

    def backward(self, x: Tensor, d_output: Tensor, add_to: Tensor) -> None:
        self.accumulate(x, d_output)
        add_to.baddbmm_(self.transposed, d_output)

    @property
    def gradient(self) -> Tensor:
        return self._gradient.mT if self._by_input else self._gradient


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

    read_size = 0
    hidden_is_nonnegative = True

    def __init__(self, model: SequenceModel) -> None:
        self.model = model
        self.hidden_size = model.readout.in_features
        self.scratch = Scratch()

    @abstractmethod
    def matrices(self, weights: Weights) -> list[Tensor]:
        """The layers' matrices: first the one that reads [h; read; token], then any that read [1; x]."""

    @abstractmethod
    def step(self, t: int) -> None:
        """Fill `hidden[t + 1]` and `read[t + 1]` from `state[t]`."""

    @abstractmethod
    def step_back(self, t: int) -> Tensor:
        """The gradient of the first layer's output at step t, from `d_hidden` and `d_read` after it."""

    def start(self, input_length: int) -> None:
        """Set up whatever else the forward pass keeps."""

    def start_backward(self) -> None:
        """Set up whatever else the backward pass carries."""

    def extra_floats(self, steps: int) -> int:
        """What one example keeps per time step beside the state."""
        return 0

    def floats_per_example(self, input_length: int, training: bool) -> int:
        steps = self.model.padded_length(input_length)
        per_step = 1 + self.hidden_size + self.read_size + self.model.vocabulary_size
        sequences = steps * (4 + self.model.vocabulary_size + 3 * self.model.task.output_size)
        return (per_step + self.extra_floats(steps)) * (steps + 4 if training else 4) + sequences

    def multiplications_per_example(self, input_length: int) -> int:
        readout = self.model.readout.weight.numel()
        matrices = sum(p.numel() for p in self.model.parameters() if p.ndim == 2) - readout
        answers = self.model.task.output_length(input_length)
        return matrices * (self.model.padded_length(input_length) - 1) + readout * answers

    def logits(self, weights: Weights, inputs: Tensor, noise: Sequence[Tensor] = ()) -> Tensor:
        matrices = [*self.matrices(weights), with_bias(weights, "readout")]
        if matrices[0].requires_grad:
            logits = _Unrolled.apply(self, inputs, *matrices)
        else:
            logits = self.forward(inputs, matrices, keep_history=False)
        return logits.permute(1, 3, 0, 2)

    def with_token_bias(self, token: Tensor, bias: Tensor) -> Tensor:
        """Exactly one token is on at each step, a cue aside, so the tokens' columns can carry the bias."""
        if not self.model.has_cue:
            return token + bias
        is_token = token.new_ones(token.shape[2])
        is_token[self.model.cue_channels] = 0
        return token + bias * is_token

    def history(self, name: str, *shape: int, like: Tensor | None = None) -> Tensor:
        """A buffer with one slot per time step, or with two slots used in turn when evaluating."""
        return self.scratch.take(name, self.core.weight if like is None else like, self._slots, *shape)

    def by_step(self, history: Tensor) -> Sequence[Tensor]:
        return history.unbind() * -(-(self.steps + 1) // self._slots)

    def forward(self, inputs: Tensor, matrices: Sequence[Tensor], keep_history: bool) -> Tensor:
        self.runs, self.batch_size, input_length = inputs.shape
        channels = [on.permute(2, 0, 1).contiguous() for on in self.model.channels(inputs)]
        vocabulary = torch.arange(self.model.vocabulary_size, device=inputs.device)
        one_hot = functools.reduce(
            torch.logical_or, [on[:, :, None] == vocabulary[:, None] for on in channels]
        )
        self.steps = len(one_hot)
        self._slots = self.steps + 1 if keep_history else 2
        self._first_answer = self.steps - self.model.task.output_length(input_length)

        hidden_end = 1 + self.hidden_size
        read_end = hidden_end + self.read_size
        self.core = Dense(matrices[0], self.batch_size, slice(read_end - 1))
        *self.layers, self._readout = (Dense(m, self.batch_size, slice(1, None)) for m in matrices[1:])
        states = self.history("states", self.runs, read_end + len(vocabulary), self.batch_size)
        states[:, :, 0] = 1
        states[0, :, 1:read_end] = 0
        # The first state is zero but for its token.
        self.state = [states[0, :, read_end:], *self.by_step(states[:, :, 1:])[1:]]
        self.hidden = self.by_step(states[:, :, 1:hidden_end])
        self.one_and_hidden = self.by_step(states[:, :, :hidden_end])
        if self.read_size:
            self.read = self.by_step(states[:, :, hidden_end:read_end].transpose(1, 2))
        if keep_history:
            states[:-1, :, read_end:] = one_hot
        self.start(input_length)

        logits = states.new_empty(self.steps - self._first_answer, *self._readout.output.shape)
        for t in range(self.steps):
            if not keep_history:
                states[t % 2, :, read_end:] = one_hot[t]
            self.step(t)
            if t >= self._first_answer:
                self._readout(self._rectified(t + 1), out=logits[t - self._first_answer])
        return logits

    def backward(self, d_logits: Tensor) -> list[Tensor]:
        layers = [self.core, *self.layers, self._readout]
        for layer in layers:
            layer.start_backward()
        d_state = d_logits.new_zeros(self.runs, self.hidden_size + self.read_size, self.batch_size)
        self.d_hidden = d_state[:, : self.hidden_size]
        self.d_read = d_state[:, self.hidden_size :].transpose(0, 1)
        self.start_backward()

        d_answers = d_logits.contiguous().unbind()
        for t in reversed(range(self.steps)):
            if t >= self._first_answer:
                self._readout_back(t + 1, d_answers[t - self._first_answer])
            d_core = self.step_back(t)
            self.core.accumulate(self.state[t], d_core)
            if t:
                torch.bmm(self.core.transposed, d_core, out=d_state)
        return [layer.gradient for layer in layers]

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
