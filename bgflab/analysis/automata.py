"""A finite automaton, read off the hidden states of an RNN that answers with one token."""

from typing import NamedTuple

import torch
from torch import Tensor

from bgflab.models.recurrent import RNN

MOST_STATES = 8
TOLERANCE = 0.1
"""The share of continuations on which two hidden states may differ, and still be one state."""


class Automaton(NamedTuple):
    """It starts in state 0."""

    moves: Tensor
    """The next state, by state and symbol."""
    answers: Tensor
    """For a string that ends in each state."""

    def states(self, strings: Tensor) -> Tensor:
        """After each symbol of each string."""
        visited = [self.moves.new_zeros(len(strings))]
        for symbols in strings.cpu().T:
            visited.append(self.moves[visited[-1], symbols])
        return torch.stack(visited[1:], dim=1)

    def answer(self, strings: Tensor) -> Tensor:
        return self.answers[self.states(strings)[:, -1]]


@torch.no_grad()
def hidden_states(model: RNN, strings: Tensor, start: Tensor | None = None) -> Tensor:
    """After each symbol of each string. On the CPU, wherever the model is."""
    like = model.readout.weight
    states = [like.new_zeros(model.hidden_size) if start is None else start.to(like)]
    for token in torch.eye(model.vocabulary_size)[strings.cpu().T].to(like):
        states.append(model.cell(token, states[-1]))
    return torch.stack(states[1:], dim=1).cpu()


@torch.no_grad()
def _answers(model: RNN, states: Tensor) -> Tensor:
    """What the network would say if its input ended in these states."""
    blank, like = torch.eye(model.vocabulary_size)[-1], model.readout.weight
    return model.readout(model.cell(blank.to(like), states.to(like))).argmax(dim=-1).cpu()


def extract(model: RNN, symbols: int, continuations: Tensor) -> Automaton:
    """Follows each symbol from each hidden state found so far, and merges those that behave alike.

    A hidden state's behaviour is the network's answer after every prefix of every continuation. Beyond
    `MOST_STATES` each merges with the most similar, so check the result against the network.
    """

    def behaviour(state: Tensor) -> Tensor:
        return _answers(model, hidden_states(model, continuations, state)).flatten()

    found = [torch.zeros(model.hidden_size)]
    behaviours, moves = [behaviour(found[0])], []
    for state in found:
        for reached in hidden_states(model, torch.arange(symbols)[:, None], state)[:, 0]:
            own = behaviour(reached)
            distance, nearest = (torch.stack(behaviours) != own).float().mean(dim=1).min(dim=0)
            if distance <= TOLERANCE or len(found) == MOST_STATES:
                moves.append(int(nearest))
            else:
                moves.append(len(found))
                found.append(reached)
                behaviours.append(own)
    automaton = Automaton(torch.tensor(moves).view(-1, symbols), _answers(model, torch.stack(found)))
    # States are first reached by very short strings, which a network may have learned by heart.
    visited = automaton.states(continuations).flatten()
    for state in visited.unique():
        automaton.answers[state] = behaviours[0][visited == state].mode().values
    return automaton
