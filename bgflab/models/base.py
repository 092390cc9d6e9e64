"""What the models share: how the input is laid out, and how weights start."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from bgflab._checks import InputError, Options
from bgflab.models.answers import Answering, Answers, require_alignable
from bgflab.tasks import Task
from bgflab.tasks.confounds import symbols_and_cues

Size = Annotated[int, Field(ge=1, le=65_536)]


class ModelOptions(Options):
    computation_steps: int = Field(default=0, ge=0, le=1_000)
    """Computation tokens per input token, placed between the input and the answer."""


def require_no_computation(options: Options, answers: Answers) -> None:
    if answers == "aligned" and isinstance(options, ModelOptions) and options.computation_steps:
        raise InputError("computation_steps go between input and answer, where answers='aligned' has no room")


def padded_length(task: Task, computation_steps: int, input_length: int, answers: Answers) -> int:
    """The tokens that a model reads: the input, computation tokens, and one per answer token."""
    if answers == "aligned":
        return input_length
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


def shaken(state: Tensor, noise: float) -> Tensor:
    """With uniform noise up to ±`noise`. A state that learns to survive it drifts less on long inputs."""
    return state + torch.empty_like(state).uniform_(-noise, noise) if noise else state


class SequenceModel(Answering):
    """Reads the input, any computation tokens and one blank per output token, and answers at the blanks.

    With aligned answers it reads the input alone. With autoregressive ones, each blank after the first
    gives way to the answer token before it. A subclass defines `features` or `states`.
    """

    readout: Linear
    _trusts_tokens = False

    def __init__(self, task: Task, options: ModelOptions, answers: Answers = "blanks") -> None:
        super().__init__()
        require_no_computation(options, answers)
        if answers == "aligned":
            require_alignable(task, range(10, 12))
        self.task = task
        if answers != self.answers:
            self.answers = answers
        self.computation_steps = options.computation_steps
        symbols, cues = symbols_and_cues(task)
        self.cue_channels = slice(symbols, symbols + cues)
        self.has_cue = cues > 0
        fed_back = task.output_size * (answers == "autoregressive")
        self.vocabulary_size = symbols + cues + (options.computation_steps > 0) + fed_back + 1

    def forward(self, inputs: Tensor, targets: Tensor | None = None) -> Tensor:
        """Logits (B, m, classes) for tokens (B, n). Only autoregressive answers make use of `targets`."""
        self._check(inputs)
        length = inputs.shape[1]
        count = self.task.output_length(length)
        tokens = self.one_hot(inputs.long()).to(next(self.parameters()).dtype)
        if self.answers == "autoregressive" and count > 1:
            if targets is None:
                return self._generated(tokens, length, count)
            tokens[:, 1 - count :] = self._fed_back(targets[:, :-1])
        return self.readout(self.features(tokens, length)[:, -count:])

    def features(self, tokens: Tensor, input_length: int) -> Tensor:
        """What the readout sees at each position (B, T, hidden), from one-hot tokens (B, T, vocabulary)."""
        return torch.stack(list(self.states(tokens.unbind(1), input_length)), dim=1)

    def states(self, tokens: Sequence[Tensor], input_length: int) -> Iterator[Tensor]:
        """The features one position at a time. A token after the first blank is read only in its turn."""
        raise NotImplementedError

    def _generated(self, tokens: Tensor, input_length: int, count: int) -> Tensor:
        sequence, logits = list(tokens.unbind(1)), []
        for place, state in enumerate(self.states(sequence, input_length), start=1):
            if place > len(sequence) - count:
                logits.append(self.readout(state))
                if place < len(sequence):
                    sequence[place] = self._fed_back(logits[-1].argmax(dim=1))
        return torch.stack(logits, dim=1)

    def _fed_back(self, answer: Tensor) -> Tensor:
        """One-hot, in the channels before the blank's."""
        channel = answer + self.vocabulary_size - 1 - self.task.output_size
        vocabulary = torch.arange(self.vocabulary_size, device=answer.device)
        return (channel[..., None] == vocabulary).to(next(self.parameters()).dtype)

    def haiku_names(self) -> dict[str, str]:
        """The name in DeepMind's code of each submodule that has weights, and of each loose parameter."""
        raise NotImplementedError

    def padded_length(self, input_length: int) -> int:
        return padded_length(self.task, self.computation_steps, input_length, self.answers)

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
