"""An RNN that calls itself at some tokens and returns at others, and learns which they are."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad, rms_norm

from bgflab.models.answers import Answers
from bgflab.models.base import Linear, ModelOptions, SequenceModel, Size, shaken
from bgflab.tasks import Task

MOVES = ("return", "stay", "call")
_SCOUT_SIZE, _SCOUT_DEPTH, _SCOUT_EXAMPLES = 16, 10, 32
# The moves must settle early, since the RNN cannot learn before they do.
_MOVE_GAIN = 3
# Without it, a token that tells nothing about the next would move at random.
_COST_OF_MOVING = 0.003


class CallStackOptions(ModelOptions):
    hidden_size: Size = 128
    cell_size: Size = 24
    state_noise: float = Field(default=0.3, ge=0, le=10)


class Scout(nn.Module):
    """A small RNN with a soft stack. It learns each token's move by predicting the input's next token."""

    def __init__(self, vocabulary_size: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.move = Linear(vocabulary_size, len(MOVES), generator, bias=False, std=0.03)
        self.token = Linear(vocabulary_size, _SCOUT_SIZE, generator, bias=False, std=1)
        self.state = Linear(_SCOUT_SIZE, _SCOUT_SIZE, generator, std=0.15)
        self.next_token = Linear(_SCOUT_SIZE, vocabulary_size, generator, std=0.15)

    def shares(self, tokens: Tensor) -> Tensor:
        """Of the three `MOVES`, for one-hot tokens."""
        return (_MOVE_GAIN * self.move(tokens)).softmax(dim=-1)

    def forward(self, tokens: Tensor) -> Tensor:
        """Its loss on one-hot inputs (B, n, vocabulary), for n of 2 or more."""
        stack = tokens.new_zeros(len(tokens), min(tokens.shape[1], _SCOUT_DEPTH), _SCOUT_SIZE)
        h, states = stack[:, :1], []
        for x in tokens[:, :-1].split(1, dim=1):
            back, stay, call = self.shares(x).chunk(3, dim=2)
            top, pushed = stack[:, :1], torch.cat([h, stack[:, :-1]], dim=1)
            stack = back * pad(stack[:, 1:], (0, 0, 0, 1)) + stay * stack + call * pushed
            h = torch.tanh(self.token(x) + self.state(stay * h + back * top))
            states.append(h)
        loss = cross_entropy(self.next_token(torch.cat(states, dim=1)).mT, tokens[:, 1:].argmax(dim=2))
        each_token = torch.eye(tokens.shape[2], dtype=tokens.dtype, device=tokens.device)
        return loss + _COST_OF_MOVING * (1 - self.shares(each_token)[:, MOVES.index("stay")]).sum()


class _AlsoMinimizing(torch.autograd.Function):
    """Passes a tensor on, and adds `loss` with a weight of 1 to whatever is minimized through it."""

    @staticmethod
    def forward(context: Any, passed: Tensor, loss: Tensor) -> Tensor:
        context.save_for_backward(torch.ones_like(loss))
        return passed.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return gradient, *context.saved_tensors


class CallStackRNN(SequenceModel):
    """A call saves the state and starts afresh. A return combines the state with the last one saved.

    State, token and saved state are multiplied, so that one can act on another as an operator. Each token
    always makes the move that the `Scout` favours, and the stack has no limit.
    """

    def __init__(
        self,
        task: Task,
        options: CallStackOptions,
        generator: torch.Generator | None,
        answers: Answers = "blanks",
    ) -> None:
        super().__init__(task, options, answers)
        self.state_noise = options.state_noise
        size, hidden = options.cell_size, options.hidden_size
        self.scout = Scout(self.vocabulary_size, generator)
        self.fresh = nn.Parameter(Linear(size, 1, generator, std=1).weight.detach())
        self.token = Linear(self.vocabulary_size, hidden, generator, bias=False, std=1)
        self.state = Linear(size, hidden, generator, std=0.65 * size**-0.5)
        self.saved = Linear(size, hidden, generator, bias=False, std=0.65 * size**-0.5)
        self.next_state = Linear(hidden, size, generator, std=0.65 * hidden**-0.5)
        self.readout = Linear(size, task.output_size, generator)

    def features(self, tokens: Tensor, input_length: int) -> Tensor:
        features = super().features(tokens, input_length)
        if self.training and input_length > 1:
            features = _AlsoMinimizing.apply(features, self.scout(tokens[:_SCOUT_EXAMPLES, :input_length]))
        return features

    def states(self, tokens: Sequence[Tensor], input_length: int) -> Iterator[Tensor]:
        count, size = len(tokens[0]), self.fresh.shape[1]
        h = fresh = rms_norm(self.fresh, [size]).expand(count, -1)
        stack = h.new_zeros(count, len(tokens) + 1, size)
        examples = torch.arange(count, device=h.device)
        depth = torch.zeros_like(examples)
        for x in tokens:
            move = self.scout.move(x).argmax(dim=1) - 1
            top = stack[examples, depth] * (move < 0)[:, None]
            # Only a call keeps this slot, by moving up to it.
            stack[examples, depth + 1] = h
            depth = (depth + move).clamp(min=0)
            product = self.state(h) * self.token(x) * (1 + self.saved(top))
            h = torch.where((move > 0)[:, None], fresh, rms_norm(self.next_state(product.tanh()), [size]))
            h = shaken(h, self.state_noise * self.training)
            yield h
