"""Synaptic intelligence against cases worked out by hand."""

import pytest
import torch
import toy

from bgflab.optim import SynapticIntelligence


def descend(optimizer, weight, target):
    """One step on (w - target)² / 2."""
    optimizer.zero_grad()
    sign = -1 if optimizer.defaults["maximize"] else 1
    (sign * (weight - target) ** 2 / 2).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("maximize", [False, True])
def test_two_tasks_by_hand(maximize):
    weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer = SynapticIntelligence(
        torch.optim.SGD([weight], lr=0.5, maximize=maximize), strength=0.25, damping=1
    )

    # 0 → 2 → 3 with gradients -4 and -2, so the path is 8 + 2 and Ω = 10 / (3² + 1).
    for _ in range(2):
        descend(optimizer, weight, 4)
    assert optimizer.importance(weight).item() == 0
    optimizer.end_task()
    assert (weight.item(), optimizer.importance(weight).item()) == (3, 1)

    # 3 → 1 with gradient 4. Then the task's gradient is 2, and the penalty's 2 · 0.25 · (1 - 3): 1 → 0.5.
    for _ in range(2):
        descend(optimizer, weight, -1)
    assert (weight.item(), abs(weight.grad.item())) == (0.5, 2)
    optimizer.end_task()
    assert optimizer.importance(weight).item() == pytest.approx(1 + (4 * 2 + 2 * 0.5) / (2.5**2 + 1))


def test_importance_never_falls_below_zero():
    weight = torch.zeros(1, requires_grad=True)
    optimizer = SynapticIntelligence(torch.optim.SGD([weight]))
    optimizer.param_groups[0]["lr"] = -0.5
    descend(optimizer, weight, 4)
    optimizer.end_task()
    assert (weight.item(), optimizer.importance(weight).item()) == (-2, 0)


def test_the_path_adds_up_to_the_fall_in_the_tasks_own_loss():
    model = toy.network(torch.float64)
    optimizer = SynapticIntelligence(torch.optim.SGD(model.parameters(), lr=2e-3), strength=1)
    for x in (toy.inputs(0), 2 - toy.inputs(1)):
        start = toy.loss_on(model, x).item()
        for _ in range(300):
            optimizer.zero_grad()
            toy.loss_on(model, x).backward()
            optimizer.step()
        path = sum(state["synaptic_path"].sum() for state in optimizer.state_dict()["state"].values())
        assert path.item() == pytest.approx(start - toy.loss_on(model, x).item(), rel=0.02)
        optimizer.end_task()


def test_without_strength_it_is_the_inner_optimizer():
    first, second = toy.network(), toy.network()
    wrapped = SynapticIntelligence(toy.adam(first.parameters()), strength=0)
    toy.assert_identical(
        toy.run(first, wrapped, range(9)), toy.run(second, toy.adam(second.parameters()), range(9))
    )


def test_a_strangers_importance_is_refused():
    with pytest.raises(ValueError, match="not one of this optimizer's"):
        SynapticIntelligence(toy.adam(toy.network().parameters())).importance(torch.zeros(1))
