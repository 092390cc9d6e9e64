import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
import toy
from helpers import seeded
from hypothesis import given
from hypothesis import strategies as st

from bgflab.optim import BGF, BGFWrapper, _bgf, _window


def transcription(gradients, balance=0.2, window=100, ema=None, normalize=True, past_only=False):
    """The filtered gradient of each step, for one tensor, straight from the definition."""
    averages = []
    for t, g in enumerate(gradients):
        averages.append(ema * averages[-1] + (1 - ema) * g if t and ema is not None else g)
        if t < window:
            yield g
            continue
        end = t if past_only else t + 1
        low = np.mean(gradients[end - window : end], axis=0) if ema is None else averages[end - 1]
        if not normalize:
            yield g + balance * low
        elif np.linalg.norm(low) == 0:
            yield g
        else:
            yield (1 - balance) * g + balance * np.linalg.norm(g) / np.linalg.norm(low) * low


def filtered(gradients, **settings):
    """What the wrapper hands on, read off an SGD step from zero."""
    parameter = torch.zeros_like(gradients[0], requires_grad=True)
    optimizer = BGFWrapper(torch.optim.SGD([parameter], lr=1), **settings)
    for gradient in gradients:
        parameter.detach().zero_()
        parameter.grad = gradient
        optimizer.step()
        yield -parameter.detach()


@pytest.mark.parametrize("piece", [1, 2**18])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ema": 0.98},
        {"window": 7, "balance": 1},
        {"window": 6, "past_only": True},
        {"window": 6, "past_only": True, "ema": 0.5},
        {"window": 5, "normalize": False, "balance": 3},
        {"window": 5, "normalize": False, "balance": 2, "ema": 0.9},
    ],
)
def test_filter_clip_and_adamw_match_a_float64_transcription(settings, piece, monkeypatch):
    monkeypatch.setattr(_bgf, "_CPU_PIECE", piece)
    rng = np.random.default_rng(0)
    raw = [rng.normal(0.1, scale, size=(230, *shape)) for scale, shape in ((0.3, (4, 3)), (0.01, (3,)))]
    weights = [rng.normal(size=each.shape[1:]) for each in raw]
    parameters = [torch.tensor(each, requires_grad=True) for each in weights]
    optimizer = BGF(parameters, lr=0.01, weight_decay=0.1, max_grad_norm=1.0, **settings)
    m, v = [0, 0], [0, 0]
    for t, used in enumerate(zip(*(transcription(each, **settings) for each in raw), strict=True), start=1):
        for parameter, each in zip(parameters, raw, strict=True):
            parameter.grad = torch.tensor(each[t - 1])
        optimizer.step()
        clip = min(1, 1 / np.sqrt(sum((g**2).sum() for g in used)))
        for i, g in enumerate(used):
            m[i], v[i] = 0.9 * m[i] + 0.1 * clip * g, 0.999 * v[i] + 0.001 * (clip * g) ** 2
            update = m[i] / (1 - 0.9**t) / (np.sqrt(v[i] / (1 - 0.999**t)) + 1e-8)
            weights[i] = weights[i] * (1 - 0.01 * 0.1) - 0.01 * update
            np.testing.assert_allclose(parameters[i].detach(), weights[i], rtol=0, atol=1e-12)
            np.testing.assert_array_equal(parameters[i].grad, raw[i][t - 1])


@given(window=st.integers(1, 12), values=st.lists(st.integers(-99, 99), min_size=40, max_size=40))
def test_the_ring_sums_exactly_the_last_window(window, values):
    queue = torch.zeros(window)
    for count, value in enumerate(values):
        _window.push([queue], [count], [torch.tensor(float(value))])
        if count + 1 >= window:
            assert _window.totals([queue], [count + 1])[0] == sum(values[count + 1 - window : count + 1])


def test_a_step_does_no_more_work_with_a_longer_window():
    def most_operations(window):
        parameter = torch.zeros(3, requires_grad=True)
        parameter.grad, optimizer, counts = torch.ones(3), BGF([parameter], window=window), []

        class Counting(torch.utils._python_dispatch.TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                counts[-1] += 1
                return function(*args, **(kwargs or {}))

        for _ in range(2 * window):
            counts.append(0)
            with Counting():
                optimizer.step()
        return max(counts[window:])

    assert most_operations(100) == most_operations(10)


@pytest.mark.parametrize("steps", [1_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_a_huge_gradient_leaves_no_trace_in_the_window(steps):
    small = 1e-3 * torch.rand(steps, 2, generator=seeded())
    queue = torch.zeros(100, 2)
    for count, gradient in enumerate([torch.full((2,), 1e30), *small]):
        _window.push([queue], [count], [gradient])
        if count in (100, 101, steps):
            expected = small[count - 100 : count].double().sum(0)
            torch.testing.assert_close(_window.totals([queue], [count + 1])[0], expected.float())


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_gradients_whose_squares_leave_float32(scale):
    gradients = scale * torch.randn(6, 4, generator=seeded())
    expected = transcription(gradients.double().numpy(), window=3)
    for found, wanted in zip(filtered(gradients, window=3), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4)


def test_a_zero_history_passes_the_gradient_on():
    *_, last = filtered(torch.tensor([[0.0], [1], [1], [-1]]), window=2)
    assert last.item() == pytest.approx(-1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_decay": 0.1},
        {"weight_decay": 0.1, "decoupled_weight_decay": False},
        {"amsgrad": True, "betas": (0.5, 0.9), "eps": 1e-3},
        {"maximize": True},
        {"fused": True},
        {"foreach": True},
        {"lr": torch.tensor(0.02), "betas": (torch.tensor(0.8), torch.tensor(0.9))},
    ],
)
def test_without_balance_it_is_adam(settings):
    ours, theirs = toy.network(), toy.network()
    reference = torch.optim.Adam(theirs.parameters(), **{"decoupled_weight_decay": True} | settings)
    optimizer = BGF(ours.named_parameters(), balance=0, window=3, **settings)
    toy.assert_identical(toy.run(ours, optimizer, range(9)), toy.run(theirs, reference, range(9)))


def test_complex_parameters():
    gradients = torch.randn(8, 3, dtype=torch.complex128, generator=seeded())
    expected = transcription(gradients.numpy(), window=3)
    for found, wanted in zip(filtered(gradients, window=3), expected, strict=True):
        np.testing.assert_allclose(found, wanted)


@pytest.mark.parametrize("ema", [None, 0.5])
def test_differentiable_steps(ema):
    def final_weights(gradients):
        parameter = gradients[0].clone()
        optimizer = BGF([parameter], lr=0.1, window=2, ema=ema, max_grad_norm=0.5, differentiable=True)
        for gradient in gradients:
            parameter.grad = gradient
            optimizer.step()
        return parameter

    gradients = torch.randn(5, 3, dtype=torch.float64, generator=seeded(), requires_grad=True)
    assert torch.autograd.gradcheck(final_weights, gradients)


def test_scalar_empty_and_channels_last_parameters():
    def trained(layout, fused):
        conv = torch.ones(2, 3, 2, 2).to(memory_format=layout).requires_grad_()
        parameters = [conv, torch.ones((), requires_grad=True), torch.ones(0, requires_grad=True)]
        optimizer = BGF(parameters, window=2, fused=fused)
        for step in range(6):
            optimizer.zero_grad()
            sum((p * torch.randn(p.shape, generator=seeded(step))).sum() for p in parameters).backward()
            optimizer.step()
        return parameters

    torch.testing.assert_close(trained(torch.channels_last, True), trained(torch.contiguous_format, False))


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, nesterov=True, foreach=True),
        lambda p: torch.optim.AdamW(p, lr=0.1),
        lambda p: torch.optim.Muon(p, lr=0.1),
        lambda p: torch.optim.Adagrad(p, lr=0.1),
        lambda p: torch.optim.Adafactor(p, lr=0.1),
    ],
)
def test_any_optimizer_sees_the_filtered_gradient(make):
    gradients = torch.randn(9, 4, 3, generator=seeded())
    ours, theirs = (torch.ones(4, 3, requires_grad=True) for _ in range(2))
    wrapped, bare = BGFWrapper(make([ours]), window=3), make([theirs])
    for raw, used in zip(gradients, filtered(gradients, window=3), strict=True):
        ours.grad, theirs.grad = raw.clone(), used
        wrapped.step()
        bare.step()
    toy.assert_identical(ours, theirs)


def test_a_setting_that_the_inner_optimizer_also_has_stays_apart():
    model = toy.network()
    inner = torch.optim.SGD(model.parameters(), lr=0.1)
    inner.defaults["window"] = inner.param_groups[0]["window"] = "theirs"
    optimizer = BGFWrapper(inner, window=3)
    toy.run(model, optimizer, range(5))
    assert (optimizer.param_groups[0]["window"], optimizer.param_groups[0]["bgf_window"]) == ("theirs", 3)


def test_each_parameter_has_its_own_history_and_each_group_its_own_settings():
    gradients = torch.randn(14, 3, dtype=torch.float64, generator=seeded())
    early, frozen, other, added = (torch.zeros(3, dtype=torch.float64, requires_grad=True) for _ in range(4))
    groups = [{"params": iter([early, frozen])}, {"params": [other], "ema": 0.5, "balance": 0.7}]
    optimizer = BGFWrapper(torch.optim.SGD(groups, lr=1), window=3)
    for step, gradient in enumerate(gradients):
        early.grad = other.grad = gradient
        if step == 5:
            optimizer.add_param_group({"params": added, "window": 2})
        if step >= 5:
            frozen.grad = added.grad = gradient
        optimizer.step()
    for parameter, first, settings in (
        (early, 0, {"window": 3}),
        (frozen, 5, {"window": 3}),
        (other, 0, {"window": 3, "ema": 0.5, "balance": 0.7}),
        (added, 5, {"window": 2}),
    ):
        np.testing.assert_allclose(
            -parameter.detach(), sum(transcription(gradients[first:].numpy(), **settings))
        )


def test_a_plain_adam_state_loads_and_starts_the_warm_up():
    ours, theirs = toy.network(), toy.network()
    adam = toy.adam(theirs.parameters())
    toy.run(theirs, adam, range(3))
    ours.load_state_dict(theirs.state_dict())
    optimizer = BGF(ours.parameters(), window=4)
    optimizer.load_state_dict(copy.deepcopy(adam.state_dict()))
    toy.assert_identical(toy.run(ours, optimizer, range(4)), toy.run(theirs, adam, range(4)))
    assert not torch.equal(toy.run(ours, optimizer, [4])[0], toy.run(theirs, adam, [4])[0])


def test_a_queue_too_large_for_memory_suggests_ema():
    model = toy.network()
    before = toy.weights(model)
    with pytest.raises(MemoryError, match="ema="):
        toy.run(model, BGF(model.parameters(), window=10**13), [0])
    toy.assert_identical(toy.weights(model), before)


def test_importing_it_loads_nothing_but_torch():
    script = (
        "import sys, torch; before = set(sys.modules); from bgflab.optim import BGF; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["bgflab"]
