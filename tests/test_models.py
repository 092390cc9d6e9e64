import copy
import json
import math

import numpy as np
import pytest
import torch
from helpers import REFERENCE, seeded, tiny
from torch.nn.functional import cross_entropy

from bgflab import models, tasks

EXPECTED = json.loads((REFERENCE / "models.json").read_text())
each_model = pytest.mark.parametrize("name", models.names())


def reference(name):
    arrays = np.load(REFERENCE / f"{name}.npz")
    model = models.build(name, EXPECTED[name]["task"], **EXPECTED[name]["sizes"])
    params, grads = (
        {key.removeprefix(kind): arrays[key] for key in arrays if key.startswith(kind)}
        for kind in ("params/", "grads/")
    )
    return arrays, model, params, grads


def test_all_reference_models_exist():
    assert models.names() == list(EXPECTED)


@each_model
def test_logits_loss_and_gradients_match_the_reference(name):
    arrays, model, params, grads = reference(name)
    expected_gradients = copy.deepcopy(model)
    models.load_haiku(model, params)
    models.load_haiku(expected_gradients, grads)

    logits = model(torch.tensor(arrays["inputs"]))
    loss = cross_entropy(logits.flatten(0, 1), torch.tensor(arrays["targets"]).long().flatten())
    loss.backward()
    np.testing.assert_allclose(logits.detach(), arrays["logits"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(loss.item(), arrays["loss"], atol=1e-5, rtol=0)
    for ours, theirs in zip(model.parameters(), expected_gradients.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.detach(), atol=1e-5, rtol=1e-4)


@each_model
def test_initial_weights_have_the_reference_spread(name):
    spread_after_cut = 0.8796
    for key, weight in models.build(name, "MAB", generator=seeded()).state_dict().items():
        tolerance = 4 / math.sqrt(2 * weight.numel())
        if key.endswith("_bias"):
            assert weight.std() == pytest.approx(0.02, rel=tolerance)
        elif key.endswith(".bias"):
            assert not weight.any()
        elif "norm" in key:
            assert (weight == 1).all()
        else:
            scale = 0.02 if key == "embedding.weight" else weight.shape[1] ** -0.5
            assert weight.abs().max() <= 2 * scale
            assert weight.std() == pytest.approx(spread_after_cut * scale, rel=tolerance)


@each_model
def test_a_generator_decides_the_weights_and_spares_the_global_state(name):
    before = torch.get_rng_state()
    first, second = (models.build(name, "PC", generator=seeded(), **tiny(name)) for _ in range(2))
    assert all(map(torch.equal, first.parameters(), second.parameters()))
    assert torch.equal(before, torch.get_rng_state())


@each_model
@pytest.mark.parametrize("task_name", tasks.names())
def test_every_model_reads_every_task(name, task_name):
    task = tasks.get(task_name)
    model = models.build(name, task, **tiny(name))
    for length in (1, 6):
        batch = task.sample(2, length, seeded())
        assert model(batch.inputs).shape == (*batch.targets.shape, task.output_size)


def test_computation_tokens_sit_between_input_and_blanks():
    inputs = torch.tensor([[1, 0]])
    assert models.build("rnn", "RS").channels(inputs)[0].tolist() == [[1, 0, 2, 2]]
    assert models.build("rnn", "RS", computation_steps=2).channels(inputs)[0].tolist() == [
        [1, 0, 2, 2, 2, 2, 3, 3]
    ]


@pytest.mark.parametrize("name", ["stack_rnn", "tape_rnn"])
def test_grown_memory_has_a_cell_per_token(name):
    inputs = tasks.get("RS").sample(2, 6, seeded()).inputs
    grown, large, small = (
        models.build(name, "RS", generator=seeded(), hidden_size=8, **settings)(inputs)
        for settings in ({"memory_size": 2, "grow_memory": True}, {"memory_size": 12}, {"memory_size": 2})
    )
    assert torch.equal(grown, large)
    assert not torch.equal(grown, small)


def test_dropout_acts_only_in_training():
    model, inputs = models.build("transformer_sincos", "PC"), torch.tensor([[0, 1, 1]])
    assert not torch.equal(model(inputs), model(inputs))
    model.eval()
    assert torch.equal(model(inputs), model(inputs))


def test_load_haiku_takes_nested_weights():
    _, model, params, _ = reference("rnn")
    nested = {}
    for key, value in params.items():
        module, _, leaf = key.rpartition("/")
        nested.setdefault(module, {})[leaf] = value
    models.load_haiku(model, nested)
    np.testing.assert_array_equal(model.readout.weight.detach().T, params["linear/w"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"linear/b": None}, "lack 'linear/b'"),
        ({"x/w": 0}, "no place for 'x/w'"),
        ({"linear/b": [0]}, "shape"),
    ],
)
def test_load_haiku_changes_nothing_unless_everything_fits(change, message):
    _, model, params, _ = reference("rnn")
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=message):
        models.load_haiku(
            model, {key: value for key, value in (params | change).items() if value is not None}
        )
    assert all(map(torch.equal, model.parameters(), before.parameters()))


@pytest.mark.parametrize(
    ("spelling", "encoding"),
    [("TF (Rot)", "relative"), ("TF (Sin-Cos)", "sincos"), ("Transformer ALiBi", "alibi")],
)
def test_the_papers_names(spelling, encoding):
    assert models.build(spelling, "PC").encoding == encoding


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.build("stack", "PC"), "did you mean 'stack_rnn'"),
        (lambda: models.build("rnn", "PC", hiden_size=3), "did you mean 'hidden_size'"),
        (lambda: models.build("rnn", "PC", hidden_size=0), "hidden_size should be greater"),
        (lambda: models.build("rnn", "PC", hidden_size=True), "hidden_size should not be true"),
        (lambda: models.build("tf_none", "PC", hidden_size=30), "multiple of 8"),
        (lambda: models.build("tf_rotary", "PC", hidden_size=24), "multiple of 16"),
        (lambda: models.build("rnn", "PC")(torch.tensor([[0, 2]])), "token 2 is outside"),
        (lambda: models.build("rnn", "PC")(torch.tensor([0, 1])), r"shape \(batch, length\)"),
        (lambda: models.build("rnn", "PC")(torch.zeros(2, 2)), "integer tokens"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message) as error:
        call()
    assert "\n" not in str(error.value)
