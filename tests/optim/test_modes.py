"""Under torch's gradient and precision modes, beside BatchNorm, and with gradients from outside a closure."""

import copy

import pytest
import torch
import toy
from torch import nn

from bgflab import optim

each_optimizer = pytest.mark.parametrize("name", toy.ALL)


def fresh(name):
    model = toy.network()
    return model, toy.ALL[name](model.parameters())


@each_optimizer
def test_one_autocast_block_around_everything_sees_each_change_of_weights(name):
    def outcome(cache_enabled):
        model, optimizer = fresh(name)
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=cache_enabled):
            found = [toy.run(model, optimizer, range(7)), model(toy.inputs(9))]
            if isinstance(optimizer, optim.SWAD):
                with optimizer.averaged():
                    found.append(model(toy.inputs(9)))
            return [*found, model(toy.inputs(9))]

    toy.assert_identical(outcome(True), outcome(False))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@each_optimizer
def test_any_call_may_come_first_under_any_gradient_mode(name, mode):
    model, optimizer = fresh(name)
    with mode():
        toy.weights(model, optimizer)
        toy.run(model, optimizer, range(4))
    saved = copy.deepcopy(optimizer.state_dict())
    with mode():
        optimizer.load_state_dict(saved)
    toy.assert_identical(toy.run(model, optimizer, range(4, 9)), toy.run(*fresh(name), range(9)))


def normalised():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 1))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner, model: optim.SAM(inner, rho=1, model=model),
        lambda inner, model: optim.LPFSGD(inner, total_steps=9, noise=0, micro_batches=2, model=model),
    ],
)
def test_statistics_move_once_a_step(wrap):
    model, plain, x = normalised(), normalised(), toy.inputs(0)
    optimizer = wrap(toy.adam(model.parameters()), model)
    part = getattr(optimizer, "micro_batch", lambda batch: batch)
    optimizer.step(lambda: toy.loss_on(model, part(x)).backward())
    plain(x)
    assert model[1].num_batches_tracked == 1
    torch.testing.assert_close(model[1].running_mean, plain[1].running_mean)


def test_swad_refits_statistics_to_the_average_and_puts_them_back():
    model = normalised()
    optimizer = optim.SWAD(toy.adam(model.parameters()), model=model)
    for step in range(5):
        optimizer.step(toy.closure_for(model, optimizer, step))
    optimizer.observe(1.0)
    before, batches = copy.deepcopy(model.eval().state_dict()), [toy.inputs(7), (toy.inputs(8), "labels")]
    with optimizer.averaged(batches):
        seen = model[0](torch.cat([toy.inputs(7), toy.inputs(8)]))
        torch.testing.assert_close(model[1].running_mean, seen.mean(dim=0))
        assert (model[1].training, model[1].momentum) == (False, 0.1)
    toy.assert_identical(model.state_dict(), before)
    for given, message in ((None, "refit them"), ([], "empty")):
        with pytest.raises(ValueError, match=message), optimizer.averaged(given):
            pass


@pytest.mark.parametrize("name", toy.PERTURBING)
def test_gradients_accumulated_outside_the_closure_are_refused_and_kept(name):
    model, optimizer = fresh(name)
    before = toy.run(model, optimizer, range(2))
    toy.loss_on(model, toy.inputs(2)).backward()
    gradients = [each.grad.clone() for each in model.parameters()]
    with pytest.raises(RuntimeError, match="Accumulate inside the closure"):
        optimizer.step(lambda: toy.loss_on(model, toy.inputs(3)).backward())
    toy.assert_identical(
        (toy.weights(model), [each.grad for each in model.parameters()]), (before, gradients)
    )


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("name", toy.PERTURBING)
def test_gradients_that_the_closure_clears_do_not_count(name, set_to_none):
    model, optimizer = fresh(name)
    for step in range(3):
        toy.loss_on(model, toy.inputs(50)).backward()
        optimizer.step(toy.closure_for(model, model, step, set_to_none))
    toy.assert_identical(toy.weights(model), toy.run(*fresh(name), range(3)))
