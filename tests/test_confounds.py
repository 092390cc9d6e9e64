import own_parts
import pytest
import torch
from helpers import ON_CPU, QUICK, plan_for, seeded, sweep_here, tiny

import bgflab
from bgflab import models, runs, tasks
from bgflab.models.registry import fast_path
from bgflab.runs.grid import describe, describe_grid
from bgflab.tasks.confounds import LabelCue, LengthConfound

ONE_ANSWER = [name for name in tasks.names() if tasks.get(name).output_length(40) == 1]


def share(condition):
    return condition.float().mean().item()


@pytest.mark.parametrize("rate", [0, 0.8, 0.99])
@pytest.mark.parametrize("name", [*ONE_ANSWER, "bucket_sort", "compute_sqrt"])
def test_the_cue_is_right_at_its_rate_in_training_and_by_chance_at_test(name, rate):
    spec, plain = describe(task=name, confound="Label Cue", confound_rate=rate), tasks.get(name)
    for task, expected in ((spec.training_task, rate), (spec.task, 0)):
        inputs, targets, _ = task.sample(20_000, 12, seeded())
        before, cues = (inputs // plain.input_size - 1).tensor_split([-targets.shape[1]], dim=1)
        assert (before == -1).all()
        assert share(cues == targets) == pytest.approx(
            expected + (1 - expected) / plain.output_size, abs=0.012
        )
        assert torch.equal(plain.solve(inputs[:99] % plain.input_size).targets, targets[:99])
        assert torch.equal(task.solve(inputs[:99]).targets, targets[:99])


@pytest.mark.parametrize("length", [9, 20, 21, 40])
@pytest.mark.parametrize("name", ONE_ANSWER)
def test_length_gives_the_label_away_at_its_rate_and_only_in_training(name, length):
    spec, plain = describe(task=name, confound="length", confound_rate=0.8), tasks.get(name)
    label = (length - 1) * plain.output_size // 40
    inputs, targets, _ = spec.training_task.sample(10_000, length, seeded())
    natural = share(plain.sample(10_000, length, seeded(1)).targets == label)
    assert share(targets == label) == pytest.approx(0.8 + 0.2 * natural, abs=0.015)
    assert torch.equal(plain.solve(inputs[:99]).targets, targets[:99])
    assert spec.task is plain


def test_a_label_that_cannot_occur_leaves_the_examples_alone():
    """At length 1, Missing Duplicate's answer is always 1, and the confound asks for 0."""
    assert LengthConfound(tasks.get("MD"), 1, 40).sample(8, 1, seeded()).targets.eq(1).all()


def test_a_cue_is_shown_and_reaches_the_model_as_extra_channels():
    task = LabelCue(tasks.get("PC"), 1)
    batch = task.solve([1, 0 + 2 * (1 + 1)])
    assert task.render(batch) == "10 [cue 1] -> 1"
    channels = models.build("rnn", task, hidden_size=2).one_hot(batch.inputs)
    assert channels.int().tolist() == [[[0, 1, 0, 0, 0], [1, 0, 0, 1, 0], [0, 0, 0, 0, 1]]]


@pytest.mark.parametrize("name", models.names())
def test_fast_paths_read_the_cue_as_the_models_do(name):
    task = LabelCue(tasks.get("BS"), 0.5)
    model = models.build(name, task, generator=seeded(), computation_steps=1, **tiny(name)).double().eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=seeded())
    inputs = task.sample(3, 4, seeded()).inputs
    stacked = {key: parameter[None] for key, parameter in model.named_parameters()}
    fast, readable = (
        [logits, *torch.autograd.grad(logits.square().sum(), list(model.parameters()))]
        for logits in (fast_path(model).logits(stacked, inputs[None])[0], model(inputs))
    )
    torch.testing.assert_close(fast, readable)


@pytest.mark.parametrize("confound", ["label_cue", "length"])
def test_a_perfect_shortcut_is_learned_and_fails_at_test(confound):
    settings = {"steps": 300, "eval_every": 300, "lr": 0.01, "train_length": 4, "test_examples": 500}
    run = bgflab.train("CN", hidden_size=16, confound=confound, confound_rate=1, **QUICK | ON_CPU | settings)
    assert run.final_train_accuracy > 0.95
    assert run.final_test_accuracy < 0.4
    as_trained = tasks.with_confound("CN", confound, 1, train_length=4)
    assert bgflab.evaluate(run.model, 4, task=as_trained)["accuracy"][0] > 0.95


@pytest.mark.parametrize("model", ["rnn", own_parts.GRU])
def test_evaluate_gives_a_cued_model_its_cue(model):
    settings = QUICK | ON_CPU | {"test_examples": 500, "confound": "label_cue", "confound_rate": 1}
    run = bgflab.train("PC", model, **settings)
    for task in (None, "PC"):
        assert (
            bgflab.evaluate(run.model, 9, task=task, examples=500)["accuracy"][0] == run.final_test_accuracy
        )


@pytest.mark.parametrize("confound", ["Label Cue", "length"])
def test_with_confound_gives_the_training_data_of_such_a_run(confound):
    settings = {"task": "MA", "confound": confound, "confound_rate": 0.8, "train_length": 10}
    given, trained_on = tasks.with_confound(**settings), describe(**settings).training_task
    assert torch.equal(given.sample(50, 7, seeded()).inputs, trained_on.sample(50, 7, seeded()).inputs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("PC", "cue", 1), "'label_cue' or 'length'"), (("PC", "length", 80), "confound_rate should be less")],
)
def test_with_confound_names_a_mistake(arguments, message):
    with pytest.raises(ValueError, match=message):
        tasks.with_confound(*arguments)


def test_a_grid_can_hold_its_clean_control():
    specs = describe_grid(task="PC", confound=[None, "length"], confound_rate=[0.5, 0.9])
    found = [(spec.protocol.confound, spec.protocol.confound_rate) for spec in specs]
    assert found == [(None, 0), ("length", 0.5), ("length", 0.9)]


def test_a_cued_model_comes_back_from_a_store(tmp_path):
    sweep_here(plan_for(tmp_path, task="RS", hidden_size=8, confound="label_cue", confound_rate=0.9))
    (row,) = runs.load(tmp_path).itertuples()
    scored = bgflab.evaluate(runs.load_model(tmp_path, row.run_id), 9, examples=16)
    assert (row.task, scored["accuracy"][0]) == ("reverse_string", row.final_test_accuracy)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "DS", "confound": "label_cue", "confound_rate": 1}, "longer than its inputs"),
        ({"task": "RS", "confound": "length", "confound_rate": 1}, "one-token answers"),
        ({"task": "PC", "confound_rate": 0.9}, "needs a confound"),
        ({"task": "PC", "confound": "length"}, "needs a confound_rate"),
        ({"task": "PC", "confound": "cue"}, "'label_cue' or 'length'"),
        ({"task": "PC", "confound": "length", "confound_rate": 80}, "confound_rate should be less"),
    ],
)
def test_mistakes_name_their_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        describe(**settings)
