"""SAM, LPF-SGD and SWAD against plain transcriptions of their definitions."""

import math

import pytest
import torch
import toy
from helpers import seeded
from hypothesis import given
from hypothesis import strategies as st

from bgflab import optim


def gradient_at(values, x):
    model = toy.network(torch.float64)
    for parameter, value in zip(model.parameters(), values, strict=True):
        parameter.detach().copy_(value)
    return torch.autograd.grad(toy.loss_on(model, x), list(model.parameters()))


def test_sam():
    model = toy.network(torch.float64)
    optimizer, w = optim.SAM(torch.optim.SGD(model.parameters(), lr=0.1), rho=0.5), toy.weights(model)
    for step in range(6):
        g = gradient_at(w, toy.inputs(step))
        norm = torch.cat([each.flatten() for each in g]).norm()
        g = gradient_at([a + 0.5 * b / norm for a, b in zip(w, g, strict=True)], toy.inputs(step))
        w = [a - 0.1 * b for a, b in zip(w, g, strict=True)]
        torch.testing.assert_close(toy.run(model, optimizer, [step]), w)
    assert optimizer.gradient_evaluations == 12


def test_lpf_sgd():
    model = toy.network(torch.float64)
    inner = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer, w = optim.LPFSGD(inner, total_steps=5, noise=0.01, micro_batches=3), toy.weights(model)
    for step in range(7):
        x, source = toy.inputs(step), seeded(step)
        gamma = 0.01 + (0.15 - 0.01) * (1 - math.cos(math.pi * min(step, 5) / 5)) / 2
        spreads = [gamma * (a.norm(dim=1, keepdim=True) if a.ndim == 2 else a.norm()) for a in w]
        update = [0] * len(w)
        for part in (x[:3], x[3:6], x[6:]):
            draws = [torch.randn(a.shape, generator=source, dtype=a.dtype) for a in w]
            g = gradient_at([a + s * e for a, s, e in zip(w, spreads, draws, strict=True)], part)
            update = [u + b * len(part) / len(x) for u, b in zip(update, g, strict=True)]
        w = [a - 0.1 * u for a, u in zip(w, update, strict=True)]
        optimizer.step(lambda x=x: toy.loss_on(model, optimizer.micro_batch(x)).backward())
        torch.testing.assert_close(toy.weights(model), w)
    assert optimizer.gradient_evaluations == 21


@pytest.mark.parametrize("rows", [1, 3, 8])
def test_lpf_sgd_without_noise_gives_the_batch_gradient_at_any_batch_size(rows):
    model, x = toy.network(torch.float64), toy.inputs(0)[:rows]
    optimizer = optim.LPFSGD(toy.adam(model.parameters()), total_steps=5, noise=0, micro_batches=5)
    optimizer.compute_gradients(lambda: toy.loss_on(model, optimizer.micro_batch(x)).backward())
    torch.testing.assert_close([p.grad for p in model.parameters()], list(gradient_at(toy.weights(model), x)))


@pytest.mark.parametrize("name", toy.PERTURBING)
def test_an_error_in_the_second_pass_restores_the_weights(name):
    model = toy.network()
    optimizer, before = toy.ALL[name](model.parameters()), toy.weights(model)
    closures = iter([toy.closure_for(model, optimizer, 0), lambda: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: next(closures)())
    toy.assert_identical(toy.weights(model), before)


@pytest.mark.parametrize("name", toy.PERTURBING)
def test_a_plain_step_is_refused_with_the_fix(name):
    model = toy.network()
    optimizer = toy.ALL[name](model.parameters())
    toy.loss_on(model, toy.inputs(0)).backward()
    with pytest.raises(RuntimeError, match=r"step\(closure\)"):
        optimizer.step()


def swad_transcription(segments, losses, start_patience, end_patience, tolerance):
    start = threshold = None
    for count in range(1, len(losses) + 1):
        recent = losses[max(0, count - start_patience) : count]
        if start is None and len(recent) == start_patience and recent[0] == min(recent):
            start, threshold = count - start_patience, (1 + tolerance) * sum(recent) / len(recent)
        if (
            start is not None
            and count > end_patience
            and min(losses[count - end_patience : count]) > threshold
        ):
            return torch.stack(segments[start : count - end_patience]).mean(0), True
    return (segments[-1] if start is None else torch.stack(segments[start:]).mean(0)), False


@given(
    noise=st.lists(st.integers(0, 3), min_size=24, max_size=24),
    bottom=st.integers(0, 20),
    start_patience=st.integers(1, 5),
    end_patience=st.integers(1, 5),
    tolerance=st.sampled_from([0.005, 0.43]),
)
def test_swad(noise, bottom, start_patience, end_patience, tolerance):
    losses = [5.0 + abs(index - bottom) + each for index, each in enumerate(noise)]
    rule = {"start_patience": start_patience, "end_patience": end_patience, "tolerance": tolerance}
    weight, source = torch.zeros(3, dtype=torch.float64, requires_grad=True), seeded()
    optimizer, segments = optim.SWAD(torch.optim.SGD([weight], lr=1), **rule), []
    for count, loss in enumerate(losses, start=1):
        visited = []
        for _ in range(3):
            weight.grad = torch.randn(3, generator=source, dtype=torch.float64)
            optimizer.step()
            visited.append(weight.detach().clone())
        segments.append(torch.stack(visited).mean(0))
        optimizer.observe(loss)
        expected, has_ended = swad_transcription(segments, losses[:count], **rule)
        with optimizer.averaged():
            torch.testing.assert_close(weight.detach(), expected)
        assert optimizer.has_ended == has_ended
        assert torch.equal(weight, visited[-1])


def test_an_error_during_swads_evaluation_restores_the_weights():
    model = toy.network()
    optimizer = toy.ALL["swad"](model.parameters())
    before = toy.run(model, optimizer, range(6))
    with pytest.raises(RuntimeError, match="would be undone"), optimizer.averaged():
        optimizer.step()
    toy.assert_identical(toy.weights(model, optimizer), before)
