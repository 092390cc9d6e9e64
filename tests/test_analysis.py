import math

import own_parts
import pytest
import torch
from helpers import ON_CPU, QUICK, seeded, weights_of
from torch.nn.functional import cross_entropy

import bgflab
from bgflab import models, tasks
from bgflab.analysis import ExtremeLength, GradientSpectra, Sharpness, measure_sharpness
from bgflab.analysis.sharpness import along_the_weights, noisy_loss
from bgflab.analysis.slices import loss_slice, random_direction
from bgflab.analysis.spectra import binned_power
from bgflab.runs.grid import describe
from bgflab.tasks import Batch
from bgflab.training.lengths import LengthTrainer

BATCH = tasks.get("PC").sample(4, 3, seeded())
ONE_ROW = Batch(*(part[None] for part in BATCH))


def loss_at(model, flat):
    sizes = [parameter.numel() for parameter in model.parameters()]
    named = zip(model.named_parameters(), flat.split(sizes), strict=True)
    logits = torch.func.functional_call(
        model, {name: part.view_as(p) for (name, p), part in named}, BATCH.inputs
    )
    return cross_entropy(logits.flatten(0, -2), BATCH.targets.flatten())


@pytest.mark.parametrize("name", models.names())
def test_fisher_rao_matches_a_dense_hessian(name, monkeypatch):
    monkeypatch.setattr("bgflab.models.memory.TAPE_MLP_WIDTH", 3)
    sizes = {"num_layers": 1, "num_heads": 2} if "transformer" in name else {}
    model = models.build(name, "PC", generator=seeded(), hidden_size=4, **sizes).double().eval()
    theta = weights_of(model)
    hessian = torch.autograd.functional.hessian(lambda flat: loss_at(model, flat), theta)
    loss, curvature, _ = along_the_weights(model, ONE_ROW)
    assert loss == pytest.approx(loss_at(model, theta).item())
    assert curvature == pytest.approx((theta @ hessian @ theta).item(), rel=1e-5)


def test_fisher_rao_works_through_fused_kernels():
    torch.manual_seed(0)
    model = own_parts.Fused(tasks.get("PC")).eval()
    curvature = along_the_weights(model, ONE_ROW)[1]
    below, at, above = (
        loss_at(model.double(), weights_of(model) * scale).item() for scale in (0.999, 1, 1.001)
    )
    assert curvature == pytest.approx((below - 2 * at + above) / 1e-6, rel=1e-3)


def test_joining_batches_changes_no_measure(monkeypatch):
    spec = describe(task="RS", hidden_size=8, batch_size=4, train_length=3)
    model, measurement = spec.build_model(), Sharpness(batches=11, draws=2)
    joined = measurement.take(model, spec)
    monkeypatch.setattr("bgflab.analysis.sharpness._EXAMPLES_PER_PASS", 1)
    for name, values in measurement.take(model, spec).items():
        assert joined[name] == pytest.approx(values, rel=1e-4)


def test_entropy_and_noisy_loss_of_a_model_that_knows_nothing():
    model = models.build("rnn", "PC", hidden_size=1).requires_grad_(False)
    for parameter in model.parameters():
        parameter.zero_()
    assert along_the_weights(model, ONE_ROW)[2] == pytest.approx(math.log(2))
    assert noisy_loss(model, [ONE_ROW], 3, 0, seeded()) == pytest.approx(math.log(2))

    # On balanced labels only the readout's biases matter, and they add noise² / 4 to second order.
    balanced = Batch(*(part[None] for part in tasks.get("PC").solve(["0", "1"])))
    assert noisy_loss(model, [balanced], 1000, 0.05, seeded()) - math.log(2) == pytest.approx(
        0.05**2 / 4, rel=0.2
    )
    assert not weights_of(model).any()


@pytest.mark.parametrize("frequency", [0.005, 0.04, 0.3])
def test_a_planted_sinusoid_lands_in_its_bin(frequency):
    signals = (
        torch.randn(2000, 20, generator=seeded())
        + torch.sin(2 * math.pi * frequency * torch.arange(2000))[:, None]
    )
    edges, power = binned_power(signals)
    assert edges[power.argmax()] <= frequency < edges[power.argmax()] * 10**0.1


def test_white_noise_is_flat_and_constant_coordinates_are_left_out():
    signals = torch.cat([5 + 3 * torch.randn(500, 800, generator=seeded()), torch.zeros(500, 800)], dim=1)
    assert binned_power(signals)[1].tolist() == pytest.approx([1] * 21, abs=0.15)
    assert binned_power(torch.zeros(8, 2))[1].isnan().all()


class RightUpTo(torch.nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def forward(self, inputs):
        answers = inputs[:, -1] + (inputs.shape[1] > self.limit)
        return torch.nn.functional.one_hot(answers % 3, 3).float()


@pytest.mark.parametrize(("limit", "longest"), [(99, 100), (100, 1000), (1000, 2000), (10_000, 10_000)])
def test_lengths_grow_only_while_the_model_holds(limit, longest):
    table = ExtremeLength(examples=4).take(RightUpTo(limit), describe(task=own_parts.LastToken))
    assert table["length"][-1] == longest
    assert 41 in table["length"]
    assert table["accuracy"] == [float(length <= limit) for length in table["length"]]


def test_the_recorder_sees_gradients_before_filter_and_clipping():
    spec = describe(task="PC", hidden_size=4, window=1, ema=0.9, balance=1, max_grad_norm=1e-3, **QUICK)
    trainer, raw = LengthTrainer([spec], torch.device("cpu")), []
    probe = trainer.probes["spectra"] = GradientSpectra(start=0, segment=12, coordinates=999).probe(trainer)
    while not trainer.is_done:
        trainer.stack.backward(trainer.data.batch(trainer.step), trainer.step)
        raw.append(trainer.stack.layout.views(trainer.stack.gradients[0])["readout.weight"].flatten().clone())
        trainer.advance()
    table = probe.table(0)
    found = [
        power for name, power in zip(table["tensor"], table["power"], strict=True) if name == "readout.weight"
    ]
    assert found == pytest.approx(binned_power(torch.stack(raw))[1].tolist())


def test_the_recorder_keeps_to_the_tensors_asked_for():
    trainer = LengthTrainer([describe(task="PC", hidden_size=4, **QUICK)], torch.device("cpu"))
    probe = trainer.probes["spectra"] = GradientSpectra(start=0, segment=12, tensors=r"^cell.*weight").probe(
        trainer
    )
    while not trainer.is_done:
        trainer.advance()
    assert set(probe.table(0)["tensor"]) == {"cell.input.weight", "cell.recurrent.weight"}
    with pytest.raises(ValueError, match="matches none of cell"):
        GradientSpectra(tensors="gates").probe(trainer)


def test_any_model_is_measured_as_a_sweep_would():
    spec = describe(task="RS", hidden_size=8, batch_size=4, train_length=3, seed=5)
    model = spec.build_model()
    found = measure_sharpness(model, batches=3, draws=2, batch_size=4, train_length=3, seed=5)
    assert model.training
    assert {name: [value] for name, value in found.items()} == Sharpness(batches=3, draws=2).take(model, spec)
    with pytest.raises(ValueError, match="draws should be"):
        measure_sharpness(model, draws=0)


def test_a_direction_has_each_units_length_and_leaves_biases():
    model = models.build("rnn", "PC", hidden_size=4)
    for weight, step in zip(model.parameters(), random_direction(model, seeded()), strict=True):
        torch.testing.assert_close(step.norm(dim=-1), weight.detach().norm(dim=-1) * (weight.ndim > 1))


def test_a_slice_passes_through_the_model_and_leaves_it_alone():
    settings = {"hidden_size": 16, "batch_size": 32, "train_length": 4, "lr": 1e-2, "steps": 300}
    model = bgflab.train("EP", "rnn", "adam", **settings, **ON_CPU).model
    before = weights_of(model)
    table = loss_slice(model, tasks.get("EP"), [-2, 0, 2], train_length=4, test_length=3, seed=0)
    assert table["test_accuracy"][1] == 1
    assert table["train_loss"][1] < 0.05 < table["train_loss"][[0, 2]].min()
    assert torch.equal(weights_of(model), before)
