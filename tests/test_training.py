import math
import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ON_CPU, QUICK, tiny, weights_of
from torch.nn.functional import cross_entropy

import bgflab
from bgflab import evaluate, models, optim, tasks
from bgflab.runs.grid import describe, describe_grid
from bgflab.runs.packing import pack
from bgflab.training import scoring
from bgflab.training.data import BLOCK_STEPS, TrainingData
from bgflab.training.lengths import LengthTrainer
from bgflab.training.methods import METHODS

CPU = torch.device("cpu")


def train(task="SM", model="rnn", **settings):
    return bgflab.train(task, model, **QUICK | ON_CPU | tiny(model) | settings)


def train_many(task="SM", model="rnn", **settings):
    return bgflab.train_many(task, model, **QUICK | ON_CPU | tiny(model) | settings)


def test_it_learns_parity_beyond_its_training_lengths():
    lengths = {"train_length": 10, "test_length": 50}
    run = train("PC", hidden_size=32, batch_size=32, steps=600, eval_every=50, lr=3e-3, **lengths)
    assert list(run.history.columns) == ["step", "train_loss", "train_accuracy", "test_accuracy"]
    assert run.final_train_accuracy == run.final_test_accuracy == run.best_test_accuracy == 1
    assert run.steps_to_90 == run.history.query("test_accuracy >= 0.9")["step"].iloc[0] <= run.steps_to_95
    assert not run.diverged


def test_defaults_are_the_papers():
    assert describe(task="MD").settings == {
        "task": "missing_duplicate",
        "model": "rnn",
        "computation_steps": 0,
        "hidden_size": 256,
        "optimizer": "bgf",
        "lr": 5e-4,
        "momentum": 0.9,
        "betas": None,
        "min_length": 1,
        "length_curriculum": None,
        "schedule": "constant",
        "warmup": 0,
        "accumulate": 1,
        "answers": "blanks",
        "metrics": None,
        "precision": "float32",
        "weight_decay": 0,
        "balance": 0.2,
        "window": 100,
        "ema": None,
        "past_only": False,
        "steps": 100_000,
        "batch_size": 128,
        "train_length": 40,
        "test_length": 100,
        "test_examples": 256,
        "eval_every": 100,
        "max_grad_norm": 1,
        "seed": 0,
        "length_seed": 0,
        "confound": None,
        "confound_rate": 0,
    }


@pytest.mark.parametrize(
    ("settings", "make"),
    [
        (
            {"optimizer": "adam", "momentum": 0.8},
            lambda p, **s: optim.BGF(p, betas=(0.8, 0.999), balance=0, **s),
        ),
        (
            {"optimizer": "adamw", "weight_decay": 0.5},
            lambda p, **s: optim.BGF(p, weight_decay=0.5, balance=0, **s),
        ),
        ({"optimizer": "bgf", "window": 3}, lambda p, **s: optim.BGF(p, window=3, **s)),
        (
            {"optimizer": "bgf", "window": 3, "past_only": True},
            lambda p, **s: optim.BGF(p, window=3, past_only=True, **s),
        ),
        ({"optimizer": "bgf_ema", "window": 3}, lambda p, **s: optim.BGF(p, window=3, ema=0.98, **s)),
        (
            {"optimizer": "add", "window": 3},
            lambda p, **s: optim.BGF(p, window=3, normalize=False, balance=1, **s),
        ),
        ({"optimizer": "sam"}, lambda p, **s: optim.SAM(optim.BGF(p, balance=0, **s), rho=0.5)),
    ],
)
def test_the_engine_equals_a_plain_loop_over_the_public_parts(settings, make):
    settings = {"task": "SM", "hidden_size": 16, "lr": 0.01, "max_grad_norm": 0.3} | QUICK | settings
    spec = describe(**settings)
    model, data, losses, accuracies = spec.build_model(), LengthTrainer([spec], CPU).data, [], []
    optimizer = make(model.parameters(), lr=0.01, max_grad_norm=0.3)
    for step in range(12):
        inputs, targets, mask = (part[0] for part in data.batch(step))
        accuracies.append((model(inputs).argmax(2) == targets)[mask].float().mean().item())

        def closure(inputs=inputs, targets=targets):
            optimizer.zero_grad()
            loss = cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
            loss.backward()
            return loss

        losses.append(optimizer.step(closure).item())
    run = bgflab.train(**settings | ON_CPU)
    torch.testing.assert_close(weights_of(run.model), weights_of(model))
    np.testing.assert_allclose(run.history["train_loss"], np.reshape(losses, (3, 4)).mean(1), rtol=1e-5)
    np.testing.assert_allclose(
        run.history["train_accuracy"], np.reshape(accuracies, (3, 4)).mean(1), rtol=1e-5
    )


def test_stacked_lpf_sgd_equals_the_public_one(monkeypatch):
    """The two draw their noise in different orders, so here every draw is 1."""
    spec = describe(task="SM", optimizer="lpf_sgd", hidden_size=16, lr=0.01, micro_batches=3, **QUICK)
    model, trainer = spec.build_model(), LengthTrainer([spec], CPU)
    monkeypatch.setattr(torch, "randn", lambda shape, **_: torch.ones(shape))
    monkeypatch.setattr(torch.Tensor, "normal_", lambda self, **_: self.fill_(1))
    optimizer = optim.LPFSGD(
        optim.BGF(model.parameters(), 0.01, max_grad_norm=1), total_steps=12, micro_batches=3
    )
    for step in range(12):
        batch = trainer.data.batch(step)
        trainer.learn_from(batch)

        def closure(batch=batch):
            inputs, targets = optimizer.micro_batch(batch.inputs[0]), optimizer.micro_batch(batch.targets[0])
            cross_entropy(model(inputs).flatten(0, 1), targets.flatten()).backward()

        optimizer.step(closure)
    torch.testing.assert_close(weights_of(trainer.results()[0].model), weights_of(model))


@pytest.mark.parametrize("validate_on", ["train", "test"])
def test_stacked_swad_equals_the_public_one(validate_on):
    rule = {"start_patience": 2, "end_patience": 3}
    settings = QUICK | rule | {"steps": 120, "lr": 0.05, "validate_on": validate_on}
    trainer = LengthTrainer([describe(task="SM", optimizer="swad", hidden_size=16, **settings)], CPU)
    follower = trainer.stack.weights[0].clone().requires_grad_()
    follower.grad = torch.zeros_like(follower)
    public = optim.SWAD(torch.optim.SGD([follower]), **rule)
    lengths = [batch.inputs.shape[2] for batch in trainer.updater._validation]
    assert lengths == ([1, 2, 3, 4, 5, 6] if validate_on == "train" else [9])
    while not trainer.is_done:
        trainer.advance()
        follower.detach().copy_(trainer.stack.weights[0])
        public.step()
        if trainer.step % 4 == 0:
            public.observe(
                torch.stack([trainer.stack.score(b)[0] for b in trainer.updater._validation]).mean()
            )
    assert public.has_started
    with public.averaged():
        expected = torch.cat(
            [view.flatten() for view in trainer.stack.layout.views(follower.detach()).values()]
        )
        torch.testing.assert_close(weights_of(trainer.results()[0].model), expected)


@pytest.mark.parametrize(
    ("name", "passes", "examples"), [("bgf", 12, 96), ("sam", 24, 192), ("lpf_sgd", 96, 96)]
)
def test_costs_are_recorded(name, passes, examples):
    run = train(optimizer=name)
    assert (run.gradient_evaluations, run.gradient_examples) == (passes, examples)


def assert_same_alone(stacked, tolerance=2e-5):
    for run in stacked:
        alone = bgflab.train(**run.settings | ON_CPU)
        torch.testing.assert_close(weights_of(run.model), weights_of(alone.model), atol=tolerance, rtol=0)
        np.testing.assert_allclose(run.history["train_loss"], alone.history["train_loss"], rtol=1e-5)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("model", models.names())
def test_a_run_is_the_same_stacked_or_alone(model):
    """In float64, since Adam turns the rounding error of a vanishing gradient into a full step."""
    grid = {"optimizer": ["adam", "bgf"], "window": 3, "seed": [0, 1]}
    assert len(pack(describe_grid(task="SM", model=model, **QUICK | tiny(model) | grid), "cpu")) == 1
    assert_same_alone(train_many(model=model, **grid), tolerance=1e-10)


@pytest.mark.parametrize(
    "grid",
    [
        {"optimizer": ["bgf", "adamw", "add", "bgf_ema"], "window": [2, 3], "lr": [1e-3, 1e-2]},
        {"max_grad_norm": [0.01, None], "momentum": [0.5, 0.9], "balance": [0.1, 0.9], "window": 2},
        {"optimizer": "sam", "rho": [0.05, 0.5], "seed": [0, 1]},
        {"optimizer": "lpf_sgd", "noise": [1e-3, 1e-2], "seed": [0, 1]},
        {"optimizer": "swad", "start_patience": [1, 5], "seed": [0, 1]},
    ],
)
def test_each_run_of_a_stack_keeps_its_own_settings(grid):
    stacked = train_many(**grid)
    assert len({tuple(weights_of(run.model).tolist()) for run in stacked}) == len(stacked)
    assert_same_alone(stacked)


@pytest.mark.parametrize("optimizer", METHODS.names())
def test_a_diverging_run_is_reported_and_leaves_the_others_alone(optimizer):
    with pytest.warns(RuntimeWarning, match="diverged at step"):
        broken, healthy = train_many(optimizer=optimizer, lr=[1e30, 1e-3])
    assert broken.diverged
    assert 1 <= broken.diverged_at <= 4
    assert math.isnan(broken.final_test_accuracy)
    assert "diverged" in repr(broken)
    assert torch.equal(
        weights_of(healthy.model), weights_of(train_many(optimizer=optimizer, lr=[1e-2, 1e-3])[1].model)
    )


def test_a_diverged_run_stops():
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert train(lr=1e30, steps=10**7).gradient_evaluations == 4


@pytest.mark.parametrize(("model", "optimizer"), [("rnn", "bgf"), ("transformer_sincos", "lpf_sgd")])
def test_a_seed_decides_the_run_and_global_state_is_untouched(model, optimizer):
    def global_state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = global_state()
    first = train(model=model, optimizer=optimizer)
    assert global_state() == before
    torch.manual_seed(123)
    again, other = (train(model=model, optimizer=optimizer, seed=seed) for seed in (0, 1))
    pd.testing.assert_frame_equal(first.history, again.history, check_exact=True)
    assert torch.equal(weights_of(first.model), weights_of(again.model))
    assert not torch.equal(weights_of(first.model), weights_of(other.model))


def test_methods_at_one_seed_see_the_same_weights_and_batches():
    adam, warming_up = train(optimizer="adam"), train(optimizer="bgf", window=12)
    assert torch.equal(weights_of(adam.model), weights_of(warming_up.model))
    assert not torch.equal(weights_of(adam.model), weights_of(train(optimizer="bgf", window=11).model))


def test_evaluating_does_not_disturb_training():
    often, rarely = (train(model="transformer_none", eval_every=every) for every in (1, 5))
    assert torch.equal(weights_of(often.model), weights_of(rarely.model))
    assert rarely.history["step"].tolist() == [5, 10, 12]
    assert rarely.history["train_loss"].iloc[-1] == pytest.approx(
        often.history["train_loss"].iloc[-2:].mean()
    )


def test_seeds_share_lengths_and_nothing_else():
    def batches(length_seed, steps):
        data = TrainingData(tasks.get("BS"), [0, 1, 0], 16, range(1, 41), length_seed, CPU)
        return [data.batch(step).inputs for step in steps]

    drawn = batches(0, range(2 * BLOCK_STEPS))
    assert {inputs.shape[2] for inputs in drawn} == set(range(1, 41))
    assert all(torch.equal(inputs[0], inputs[2]) for inputs in drawn)
    assert len({inputs[row].numpy().tobytes() for inputs in drawn for row in (0, 1)}) == 2 * len(drawn)
    assert [inputs.shape for inputs in batches(1, range(9))] != [inputs.shape for inputs in drawn[:9]]
    assert torch.equal(batches(0, [777])[0], drawn[777])


def test_a_returned_model_owns_its_memory():
    parameter = next(train_many(seed=range(3))[0].model.parameters())
    assert parameter.untyped_storage().nbytes() == parameter.nbytes


@pytest.mark.parametrize("model", ["lstm", "transformer_relative"])
def test_evaluate_agrees_with_the_run_and_with_the_readable_model(model, monkeypatch):
    run = train(model=model, seed=3)
    table = evaluate(run.model, range(7, 11), examples=16, seed=3)
    assert table["length"].tolist() == [7, 8, 9, 10]
    assert table["accuracy"][2] == run.final_test_accuracy

    # A hook rules out the fast path, and a small budget splits the examples.
    calls = []
    run.model.train().register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.setitem(scoring._FLOATS_PER_PASS, "cpu", 100_000)
    pd.testing.assert_frame_equal(evaluate(run.model, range(7, 11), examples=16, seed=3), table)
    assert len(calls) > 4
    assert run.model.training


@pytest.mark.parametrize("model", ["rnn", "lstm", "stack_rnn", "tape_rnn"])
def test_recurrent_models_evaluate_at_length_10000(model):
    table = evaluate(models.build(model, "PC", hidden_size=4), 10_000, examples=2)
    assert math.isfinite(table["loss"][0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train(optimizer="bfg"), "did you mean 'bgf'"),
        (lambda: train(bach_size=3), "did you mean 'batch_size'"),
        (lambda: train(learning_rate=0.1), "did you mean 'lr'"),
        (lambda: train(optimizer="adam", balance=0.1), "not a setting of adam; it belongs to bgf"),
        (lambda: train(num_layers=2), "not a setting of rnn"),
        (lambda: train(batch_size=0), "batch_size should be greater"),
        (lambda: train(test_length=0), "test_length should be greater"),
        (lambda: train(steps=1.5), "steps should be a valid integer"),
        (lambda: train(lr=math.nan), "lr should be a finite"),
        (lambda: train(balance=2), "balance should be less"),
        (lambda: train(seed=[0, 1]), "seed should be a valid integer"),
        (lambda: train(optimizer="lpf_sgd", batch_size=4), "micro_batches"),
        (lambda: train(hidden_size=60_000, window=10_000), "needs about"),
        (lambda: train(device="gpu0"), "unknown device"),
        (lambda: train(device="cuda:99"), "'cuda:99' was asked for"),
        (lambda: train(cuda_graphs=True), "needs a CUDA device"),
        (lambda: train_many(seed=[]), "empty list"),
        (lambda: train_many(seed=range(10**9)), "the limit is"),
        (lambda: evaluate(models.build("rnn", "PC"), range(5)), "length must be"),
        (lambda: evaluate(models.build("rnn", "PC"), []), "empty"),
        (lambda: evaluate(models.build("rnn", "PC"), 5, task="BS"), "do not fit"),
        (lambda: evaluate(torch.nn.Linear(1, 1), 5), "pass task="),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message) as error:
        call()
    assert "\n" not in str(error.value)


def test_randomized_positions_train_repeatably_and_refuse_inputs_that_do_not_fit():
    settings = {**tiny("transformer"), **QUICK, **ON_CPU}
    first, again = (
        bgflab.train("RS", "transformer_relative", position_range=18, **settings) for _ in range(2)
    )
    assert weights_of(first.model).equal(weights_of(again.model))
    assert bgflab.evaluate(first.model, 9, examples=16)["accuracy"][0] == first.final_test_accuracy
    with pytest.raises(ValueError, match=r"position_range \(18\) is less than the 20 tokens"):
        bgflab.evaluate(first.model, 10)
    with pytest.raises(ValueError, match=r"position_range \(17\) is less than the 18 tokens"):
        bgflab.train("RS", "transformer_sincos", position_range=17, **settings | {"steps": 10**6})
