"""What every optimizer must do to be safe in someone else's training loop."""

import copy
import doctest
import io
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook

from bgflab import optim


@pytest.fixture(params=toy.ALL)
def make(request):
    return toy.ALL[request.param]


def started(make, steps=0, dtype=torch.float32):
    model = toy.network(dtype)
    optimizer = make(model.parameters())
    toy.run(model, optimizer, range(steps))
    return model, optimizer


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def resumed(make, model, optimizer):
    new_model = copy.deepcopy(model)
    new_optimizer = make(new_model.parameters())
    new_optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    return new_model, new_optimizer


def assert_same_state(first, second):
    toy.assert_identical(first["state"], second["state"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("steps", [0, 2, 4, 7])
def test_resuming_is_bit_for_bit(make, steps, dtype):
    original = started(make, steps, dtype)
    copied = resumed(make, *original)
    toy.assert_identical(toy.run(*copied, range(steps, 14)), toy.run(*original, range(steps, 14)))


@pytest.mark.parametrize("name", toy.ALL)
def test_states_saved_in_format_1_still_resume(name):
    file = "synaptic.pt" if name.startswith("synaptic") else "optimizers.pt"
    saved = torch.load(Path(__file__).parent.parent / "data" / "format_1" / file, weights_only=True)
    model, optimizer = started(toy.ALL[name])
    model.load_state_dict(saved[name]["model"])
    optimizer.load_state_dict(saved[name]["optimizer"])
    torch.testing.assert_close(toy.run(model, optimizer, range(7, 14)), saved[name]["after"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["bgf", "ema", "swad"])
def test_history_of_half_precision_weights_stays_float32(name, dtype):
    _, optimizer = resumed(toy.ALL[name], *started(toy.ALL[name], 3, dtype))
    state = optimizer.state_dict()["state"][0]
    own = [
        value for key, value in state.items() if key.startswith(("bgf_", "swad_")) and torch.is_tensor(value)
    ]
    assert {tensor.dtype for tensor in own} == {torch.float32}


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        ("bgf", lambda p: optim.BGF(p, lr=1, window=9, ema=0.1, balance=0.9, max_grad_norm=0.01)),
        ("ema", lambda p: optim.BGF(p)),
        ("sam", lambda p: optim.SAM(torch.optim.Adam(p), rho=3)),
        ("lpf", lambda p: optim.LPFSGD(torch.optim.Adam(p), total_steps=2, seed=4)),
        ("swad", lambda p: optim.SWAD(torch.optim.Adam(p))),
    ],
)
def test_a_loaded_state_overrides_the_constructor(saved, other):
    original = started(toy.ALL[saved], 6)
    copied = resumed(other, *original)
    toy.assert_identical(toy.run(*copied, range(6, 12)), toy.run(*original, range(6, 12)))


def test_a_state_that_does_not_fit_changes_nothing(make):
    _, optimizer = started(make, 5)
    before = copy.deepcopy(optimizer.state_dict())
    with pytest.raises(ValueError, match="groups of"):
        optimizer.load_state_dict(make(torch.nn.Linear(1, 1).parameters()).state_dict())
    newer = copy.deepcopy(before)
    newer["param_groups"][0][f"{optimizer.prefix}_format"] = 99
    with pytest.raises(ValueError, match="format 99"):
        optimizer.load_state_dict(newer)
    assert_same_state(optimizer.state_dict(), before)


def test_numpy_settings_still_load_with_weights_only():
    optimizer = optim.BGF(toy.network().parameters(), window=np.int64(3), balance=np.float64(0.1))
    assert through_a_file(optimizer.state_dict())["param_groups"][0]["window"] == 3


def test_history_never_aliases_the_gradient(make):
    toy.assert_identical(*(toy.run(*started(make), range(12), set_to_none) for set_to_none in (True, False)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_copying_model_and_optimizer_together(make, clone):
    original = started(make, 6)
    toy.assert_identical(toy.run(*clone(original), range(6, 10)), toy.run(*original, range(6, 10)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "schedule",
    [
        lambda o: lr_scheduler.StepLR(o, 1, 0.5),
        lambda o: lr_scheduler.CosineAnnealingLR(o, 6),
        lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=10),
    ],
)
def test_a_scheduler_sets_the_applied_rate_after_loading(make, schedule):
    original = started(make, 5)
    (model, optimizer), by_hand, constant = (resumed(make, *original) for _ in range(3))
    scheduler = schedule(optimizer)
    for step in range(5, 9):
        innermost = by_hand[1]
        while hasattr(innermost, "inner"):
            innermost = innermost.inner
        group = optimizer.param_groups[0]
        innermost.param_groups[0].update(
            {key: group[key] for key in ("lr", "betas", "momentum") if key in group}
        )
        toy.assert_identical(toy.run(model, optimizer, [step]), toy.run(*by_hand, [step]))
        scheduler.step()
    assert not torch.equal(toy.run(*constant, range(5, 9))[0], toy.weights(model)[0])


def test_the_closure_runs_first_and_its_loss_is_returned(make):
    model, optimizer = started(make)
    before, expected = toy.weights(model), toy.loss_on(model, toy.inputs(0)).item()
    with torch.no_grad():
        loss = optimizer.step(toy.closure_for(model, optimizer, 0))
    assert loss.item() == pytest.approx(expected, rel=0.05 if isinstance(optimizer, optim.LPFSGD) else 0)
    assert not torch.equal(toy.weights(model)[0], before[0])


def test_a_step_with_no_gradients_does_nothing(make):
    model, optimizer = started(make, 5)
    untouched = copy.deepcopy((model, optimizer))
    optimizer.zero_grad()
    assert optimizer.step() is None
    toy.assert_identical(toy.run(model, optimizer, range(5, 9)), toy.run(*untouched, range(5, 9)))


def test_hooks_fire_once(make):
    model, optimizer = started(make)
    calls = []
    optimizer.register_step_pre_hook(lambda *_: calls.append("pre"))
    optimizer.register_step_post_hook(lambda *_: calls.append("post"))
    optimizer.register_state_dict_post_hook(lambda *_: calls.append("save"))
    optimizer.register_load_state_dict_post_hook(lambda *_: calls.append("load"))
    with register_optimizer_step_post_hook(lambda *_: calls.append("global")):
        toy.run(model, optimizer, [0])
    optimizer.load_state_dict(optimizer.state_dict())
    assert calls == ["pre", "post", "global", "save", "load"]


def test_parameters_that_thaw_or_join_later(make):
    model = toy.network()
    model[0].bias.requires_grad_(False)
    optimizer = make(parameter for parameter in model[0].parameters())
    start = toy.weights(model)
    before = toy.run(model, optimizer, range(5))
    toy.assert_identical(before[1:4], start[1:4])
    model[0].bias.requires_grad_(True)
    optimizer.add_param_group({"params": model[2].weight})
    optimizer.add_param_group({"params": model[2].bias, "lr": 0.0})
    after = toy.run(model, optimizer, range(5, 12))
    assert [torch.equal(a, b) for a, b in zip(after[:4], before[:4], strict=True)] == [
        False,
        False,
        False,
        True,
    ]


def test_a_sparse_gradient_is_refused_before_anything_changes(make):
    dense, sparse = torch.nn.Linear(2, 1), torch.nn.Embedding(4, 2, sparse=True)
    model = torch.nn.Sequential(sparse, dense)
    optimizer = make([{"params": dense.parameters()}, {"params": sparse.parameters()}])
    before = toy.weights(model)
    with pytest.raises(RuntimeError, match="sparse"):
        optimizer.step(lambda: model(torch.tensor([1])).sum().backward())
    toy.assert_identical(toy.weights(model), before)
    assert optimizer.state_dict()["state"] == {}


def test_zero_gradients_leave_finite_weights(make):
    model, optimizer = started(make)

    def zero_closure():
        optimizer.zero_grad()
        (0 * toy.loss_on(model, toy.inputs(0))).backward()

    for step in range(3):
        for _ in range(7):
            optimizer.step(zero_closure)
        assert all(weight.isfinite().all() for weight in toy.run(model, optimizer, [step]))


def test_grad_scaler_skips_an_overflow_and_history_is_unscaled(make):
    (model, optimizer), plain = started(make), started(make)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**10)

    def scaled_step(step, factor=1.0):
        def closure():
            optimizer.zero_grad()
            scaler.scale(factor * toy.loss_on(model, toy.inputs(step))).backward()

        getattr(optimizer, "compute_gradients", lambda run: run())(closure)
        scaler.step(optimizer)
        scaler.update()

    for step in range(10):
        if step in (2, 6):
            before = toy.weights(model), copy.deepcopy(optimizer.state_dict())
            scaled_step(step, math.inf)
            toy.assert_identical(toy.weights(model), before[0])
            assert_same_state(optimizer.state_dict(), before[1])
        scaled_step(step)
        plain[1].step(toy.closure_for(*plain, step))
    toy.assert_identical(toy.weights(model), toy.weights(plain[0]))
    assert_same_state(optimizer.state_dict(), plain[1].state_dict())


def test_gradient_accumulation_equals_one_large_batch(make):
    model, optimizer = started(make)

    def accumulate(step):
        optimizer.zero_grad()
        for half in toy.inputs(step).chunk(2):
            (toy.loss_on(model, half) / 2).backward()

    whole = started(make)
    for step in range(8):
        optimizer.step(lambda step=step: accumulate(step))
        whole[1].step(toy.closure_for(*whole, step))
    torch.testing.assert_close(toy.weights(model), toy.weights(whole[0]))


def wrapping(kind, **fixed):
    return lambda params, **settings: kind(toy.adam(params), **fixed | settings)


@pytest.mark.parametrize(
    ("build", "name", "value"),
    [
        *((optim.BGF, "balance", value) for value in (-0.1, 1.5, math.nan, "0.2", None)),
        *((optim.BGF, "window", value) for value in (0, 2.5, True)),
        *((optim.BGF, "ema", value) for value in (1.0, -0.1, True)),
        *((optim.BGF, "lr", value) for value in (-1, math.nan, math.inf)),
        *((optim.BGF, "betas", value) for value in (0.9, (0.9, 1.0))),
        (optim.BGF, "eps", -1),
        (optim.BGF, "weight_decay", -1),
        (optim.BGF, "max_grad_norm", 0),
        (optim.BGF, "past_only", "no"),
        (wrapping(optim.SAM), "rho", -1),
        (wrapping(optim.LPFSGD, total_steps=5), "total_steps", 0),
        (wrapping(optim.LPFSGD, total_steps=5), "micro_batches", 0),
        (wrapping(optim.LPFSGD, total_steps=5), "noise", -1),
        (wrapping(optim.SWAD), "start_patience", 0),
        (wrapping(optim.SWAD), "tolerance", -1),
        (wrapping(optim.SynapticIntelligence), "strength", -1),
        (wrapping(optim.SynapticIntelligence), "damping", 0),
    ],
)
def test_invalid_settings_are_refused_by_name(build, name, value):
    model = toy.network()
    with pytest.raises(ValueError, match=name):
        build(model.parameters(), **{name: value})
    optimizer = build(model[0].parameters())
    with pytest.raises(ValueError, match=name):
        optimizer.add_param_group({"params": model[2].parameters(), name: value})
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize(
    ("inner", "error", "message"),
    [
        (list, TypeError, "must be a torch.optim.Optimizer"),
        (torch.optim.LBFGS, ValueError, "recomputes gradients"),
        (toy.ALL["sam"], ValueError, "recomputes gradients"),
        (optim.BGF, ValueError, "already wrapped"),
    ],
)
def test_what_cannot_be_wrapped(inner, error, message):
    with pytest.raises(error, match=message):
        optim.BGFWrapper(inner(toy.network().parameters()))


@pytest.mark.parametrize("name", optim.__all__)
def test_the_docstring_example_runs(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(getattr(optim, name))
    assert doctest.DocTestRunner().run(example) == (0, len(example.examples))
