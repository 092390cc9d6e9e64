"""A row of cells that all follow one learned rule, while the input is read out to them."""

from collections import deque
from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

from bgflab._checks import InputError
from bgflab.models.answers import Answers
from bgflab.models.base import Linear, ModelOptions, SequenceModel, Size, shaken
from bgflab.tasks import Task

# States lie within ±1, so a readout of ordinary weights would be slow to grow confident.
_READOUT_GAIN = 3


class CellularOptions(ModelOptions):
    hidden_size: Size = 64
    cell_size: Size = Field(default=24, multiple_of=3)
    passes: int = Field(default=2, ge=1, le=1_000)
    """How often the input is read out."""
    settling_steps: int = Field(default=0, ge=0, le=1_000)
    """Further steps after that, the same number at any length."""
    preload: bool = False
    """Whether the row starts with a cell for each input token, or empty."""
    state_noise: float = Field(default=0.2, ge=0, le=10)
    rounding: float = Field(default=0.0, ge=0, le=1)
    """In evaluation, states snap to multiples of this, so that what a cell holds cannot fade."""


class CellularRNN(SequenceModel):
    """At each step, every cell sees its two neighbours and the current token. Cell i ends with answer i.

    A gate chooses between a new value and a copied one. A third of the channels copy from the left, a third
    stay, and a third copy from the right, so that data can travel any distance unchanged.
    """

    def __init__(
        self,
        task: Task,
        options: CellularOptions,
        generator: torch.Generator | None,
        answers: Answers = "blanks",
    ) -> None:
        super().__init__(task, options, answers)
        if answers != "blanks":
            raise InputError(f"cellular_rnn answers in its cells, and cannot take answers={answers!r}")
        self.passes, self.settling_steps = options.passes, options.settling_steps
        self.state_noise, self.rounding = options.state_noise, options.rounding
        size, hidden = options.cell_size, options.hidden_size
        self.first_state = (
            Linear(self.vocabulary_size, size, generator, bias=False, std=1) if options.preload else None
        )
        self.left_edge = nn.Parameter(Linear(size, 1, generator, std=0.5).weight.detach().view(size, 1, 1))
        self.token = Linear(self.vocabulary_size, hidden, generator, bias=False, std=0.5)
        self.neighbours = Linear(3 * size, hidden, generator, bias=False, std=0.65 * (3 * size) ** -0.5)
        self.value_and_gate = Linear(hidden, 2 * size, generator, std=0.65 * hidden**-0.5)
        nn.init.ones_(self.value_and_gate.bias[size:])
        self.readout = Linear(size, task.output_size, generator)

    def features(self, tokens: Tensor, input_length: int) -> Tensor:
        (row,) = deque(self.rows(tokens, input_length), maxlen=1)
        return _READOUT_GAIN * row.permute(2, 1, 0)

    def rows(self, tokens: Tensor, input_length: int) -> Iterator[Tensor]:
        """The row after each step: (channels, cells, B). It grows by a cell a step.

        It ends two cells past the input or the answer, whichever is longer, and a rule may use that wall.
        Cells that are too far away to reach the answer in the steps that remain are dropped.
        """
        answers = self.task.output_length(input_length)
        given, computation = tokens[:, :input_length], tokens[:, input_length:-answers]
        read = torch.cat([given, tokens[:, -1:]] * self.passes + [computation], dim=1)
        edge = self.left_edge.tanh().expand(-1, 1, len(tokens))
        row = self.first_state(given).tanh().permute(2, 1, 0) if self.first_state else edge[:, :0]
        # A long answer needs further blanks, until the row has grown to its length.
        blanks = max(self.settling_steps, answers - row.shape[1] - read.shape[1])
        read = torch.cat([read, tokens[:, -1:].expand(-1, blanks, -1)], dim=1)
        signals = self.token(read).permute(1, 2, 0).contiguous()
        for step, signal in enumerate(signals.unbind(), start=1):
            cells = min(row.shape[1] + 1, max(input_length, answers) + 2, answers + len(signals) - step)
            row = self._step(pad(torch.cat([edge, row], dim=1), (0, 0, 0, 2)), cells, signal)
            row = shaken(row, self.state_noise) if self.training else _rounded(row, self.rounding)
            yield row

    def _step(self, padded: Tensor, cells: int, signal: Tensor) -> Tensor:
        seen = torch.cat([padded[:, start : start + cells] for start in range(3)])
        hidden = (self.neighbours.weight @ seen.flatten(1)).unflatten(1, (cells, -1)) + signal[:, None]
        layer = self.value_and_gate
        both = torch.addmm(layer.bias[:, None], layer.weight, hidden.relu_().flatten(1))
        value, gate = both.unflatten(1, (cells, -1)).chunk(2)
        # The first third of the left cell, the second of this one, and the last of the right one.
        copied = seen.unflatten(0, (9, -1))[::4].flatten(0, 1)
        return torch.lerp(value.tanh(), copied.to(value.dtype), gate.sigmoid())


def _rounded(state: Tensor, spacing: float) -> Tensor:
    """The gradient passes as if nothing were rounded. It would be zero otherwise."""
    return (state.detach() / spacing).round() * spacing + (state - state.detach()) if spacing else state
