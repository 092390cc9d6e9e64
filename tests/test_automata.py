import itertools

import pytest
import torch
from helpers import seeded

from bgflab import models, tasks
from bgflab.analysis.automata import MOST_STATES, extract, hidden_states

BITS = torch.randint(2, (64, 12), generator=seeded())


def counter(modulus):
    """An RNN that says whether the number of ones is a multiple. Unit (count, symbol) marks both."""
    model = models.build("rnn", tasks.get("parity_check"), hidden_size=3 * modulus).requires_grad_(False)
    for parameter in model.parameters():
        parameter.zero_()
    for count, symbol in itertools.product(range(modulus), range(3)):
        unit, before = 3 * count + symbol, (count - (symbol == 1)) % modulus
        # No unit is on at the start, so a count of 0 is read as the absence of any other.
        if before:
            model.cell.recurrent.weight[unit, 3 * before : 3 * before + 3] = 1
            model.cell.input.bias[unit] = -1
        else:
            model.cell.recurrent.weight[unit, 3:] = -1
        model.cell.input.weight[unit, symbol] = 1
        model.readout.weight[int(count == 0), unit] = 1
    return model


@pytest.mark.parametrize("modulus", [2, 3, 5])
def test_a_counter_built_by_hand_gives_its_own_automaton(modulus):
    automaton = extract(counter(modulus), 2, BITS)
    assert automaton.moves.tolist() == [[count, (count + 1) % modulus] for count in range(modulus)]
    assert torch.equal(automaton.answer(BITS), (BITS.sum(dim=1) % modulus == 0).long())


def test_a_network_with_too_many_states_disagrees_with_its_automaton():
    model, strings = counter(MOST_STATES + 1), torch.randint(2, (200, 60), generator=seeded(1))
    automaton = extract(model, 2, strings[:64])
    assert len(automaton.answers) == MOST_STATES
    assert (automaton.answer(strings) != model(strings).argmax(dim=-1)[:, 0]).any()


def test_hidden_states_are_the_models_own():
    model = models.build("rnn", tasks.get("parity_check"), hidden_size=8)
    assert torch.allclose(hidden_states(model, BITS), model.features(model.one_hot(BITS).float(), 12)[:, :-1])
