"""What the models share: how the input is laid out, and how weights start."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from bgflab._checks import InputError, Options
from bgflab.tasks import Task
from bgflab.tasks.confounds import symbols_and_cues

Size = Annotated[int, Field(ge=1, le=65_536)]


class ModelOptions(Options):
    computation_steps: int = Field(default=0, ge=0, le=1_000)
    """Computation tokens per input token, placed between the input and the answer."""


def padded_length(task: Task, computation_steps: int, input_length: int) -> int:
    """The tokens that a model reads: the input, computation tokens, and a blank per answer token."""
    return input_length * (1 + computation_steps) + task.output_length(input_length)


class Linear(nn.Linear):
    """`nn.Linear` with Haiku's start: a normal cut at ±2, times 1/sqrt(fan-in) or `std`; zero bias."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        generator: torch.Generator | None,
        bias: bool = True,
        std: float | None = None,
    ) -> None:
        self._std = std or 1 / math.sqrt(inputs)
        self._generator = generator
        super().__init__(inputs, outputs, bias)
        self._generator = None

    def reset_parameters(self) -> None:
        if self.weight.is_meta:
            return
        cut = 2 * self._std
        nn.init.trunc_normal_(self.weight, std=self._std, a=-cut, b=cut, generator=self._generator)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class SequenceModel(nn.Module):
    """Reads the input, any computation tokens and one blank per output token, and answers at the blanks."""

    readout: Linear
    _trusts_tokens = False

    def __init__(self, task: Task, options: ModelOptions) -> None:
        super().__init__()
        self.task = task
        self.computation_steps = options.computation_steps
        symbols, cues = symbols_and_cues(task)
        self.cue_channels = slice(symbols, symbols + cues)
        self.has_cue = cues > 0
        self.vocabulary_size = symbols + cues + 1 + (options.computation_steps > 0)

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits (B, m, classes) for tokens (B, n)."""
        self._check(inputs)
        length = inputs.shape[1]
        tokens = self.one_hot(inputs.long())
        features = self.features(tokens.to(self.readout.weight.dtype), length)
        return self.readout(features[:, -self.task.output_length(length) :])

    def features(self, tokens: Tensor, input_length: int) -> Tensor:
        """What the readout sees at each position (B, T, hidden), from one-hot tokens (B, T, vocabulary)."""
        raise NotImplementedError

    def haiku_names(self) -> dict[str, str]:
        """The name in DeepMind's code of each submodule that has weights, and of each loose parameter."""
        raise NotImplementedError

    def padded_length(self, input_length: int) -> int:
        return padded_length(self.task, self.computation_steps, input_length)

    def channels(self, inputs: Tensor) -> list[Tensor]:
        """The input channel that is on at each position (..., T), and the cue's, which is -1 for none."""
        length, first_cue = inputs.shape[-1], self.cue_channels.start
        tokens = inputs.new_full((*inputs.shape[:-1], self.padded_length(length)), self.vocabulary_size - 1)
        tokens[..., :length] = inputs % first_cue if self.has_cue else inputs
        if self.computation_steps:
            tokens[..., length : length * (1 + self.computation_steps)] = self.cue_channels.stop
        if not self.has_cue:
            return [tokens]
        cues = torch.full_like(tokens, -1)
        cues[..., :length] = torch.where(inputs >= first_cue, first_cue + inputs // first_cue - 1, -1)
        return [tokens, cues]

    def one_hot(self, inputs: Tensor) -> Tensor:
        """The whole sequence that the model reads: (..., T, vocabulary), with a second 1 for any cue."""
        vocabulary = torch.arange(self.vocabulary_size, device=inputs.device)
        return functools.reduce(
            torch.logical_or, [on[..., None] == vocabulary for on in self.channels(inputs)]
        )

    def _check(self, inputs: Tensor) -> None:
        if not isinstance(inputs, Tensor) or inputs.is_floating_point():
            kind = inputs.dtype if isinstance(inputs, Tensor) else type(inputs).__name__
            raise InputError(f"inputs must be a tensor of integer tokens, got {kind}")
        if inputs.ndim != 2 or inputs.numel() == 0:
            shape = tuple(inputs.shape)
            raise InputError(f"inputs must have shape (batch, length), both at least 1, got {shape}")
        if torch.compiler.is_compiling() or (self._trusts_tokens and not inputs.is_cpu):
            return
        for token in map(int, torch.aminmax(inputs)):
            if not 0 <= token < self.task.input_size:
                alphabet = f"the alphabet of {self.task.name}, 0 to {self.task.input_size - 1}"
                raise InputError(f"token {token} is outside {alphabet}")


@contextmanager
def trusting_tokens(model: nn.Module) -> Iterator[None]:
    """For a task's own batches, which it has checked. To check them again would wait for the device."""
    vars(model)["_trusts_tokens"] = True
    try:
        yield
    finally:
        del vars(model)["_trusts_tokens"]
