import pytest
import torch
from helpers import ON_CPU, seeded

import bgflab
from bgflab import models, tasks
from bgflab.analysis.splits import AccuracyBySplit
from bgflab.runs.grid import describe

TASK = tasks.get("composition_small")
SMALL = {"hidden_size": 16, "num_layers": 2}


def facts(split):
    return set(map(tuple, TASK.world.splits[split].tolist()))


def test_two_hops_are_two_single_hops():
    batch = TASK.sample(200, 3, seeded())
    head, first, second = batch.inputs.T
    padding = torch.full_like(head, TASK.padding)
    bridge = TASK.solve(torch.stack([head, first, padding], dim=1)).targets[:, 0]
    assert torch.equal(TASK.solve(torch.stack([bridge, second, padding], dim=1)).targets, batch.targets)


def test_tested_facts_are_never_trained_on():
    training = describe(task=TASK.name).training_task.sample(5000, 3, seeded()).inputs
    assert set(map(tuple, training.tolist())) <= facts("one_hop") | facts("trained")
    assert facts("trained").isdisjoint(facts("held_out") | facts("ood"))
    first_hops = [{fact[:2] for fact in facts(split)} for split in ("trained", "ood")]
    assert first_hops[1]
    assert first_hops[0].isdisjoint(first_hops[1])
    assert len(facts("trained")) == TASK.two_hops_per_fact * 950  # 5% of the 1,000 facts are marked.


def test_a_malformed_question_is_refused():
    with pytest.raises(ValueError, match="an entity, a relation"):
        TASK.solve([[0, 1, 2]])
    with pytest.raises(ValueError, match="composition tasks alone"):
        models.build("decoder", "PC", **SMALL, num_heads=2)


@pytest.mark.parametrize(
    ("task", "model", "sizes"), [("EP", "deep_lstm", {}), (TASK.name, "decoder", {"num_heads": 2})]
)
def test_a_deep_model_learns_and_repeats(task, model, sizes):
    settings = SMALL | sizes | ON_CPU | {"steps": 100, "eval_every": 20, "train_length": 2, "test_length": 3}
    first, second = (bgflab.train(task, model, "bgf", lr=1e-2, batch_size=32, **settings) for _ in range(2))
    assert first.history.equals(second.history)
    assert first.history["train_loss"].iloc[-1] < first.history["train_loss"].iloc[0]


class KnowsOneHop(torch.nn.Module):
    def forward(self, inputs):
        answers = TASK.solve(inputs).targets + (inputs[:, 2:] != TASK.padding)
        return torch.nn.functional.one_hot(answers % TASK.output_size, TASK.output_size).float()


def test_accuracy_is_measured_on_each_kind_of_fact():
    table = AccuracyBySplit().take(KnowsOneHop(), describe(task=TASK.name))
    assert dict(zip(*table.values(), strict=True)) == {"one_hop": 1, "trained": 0, "held_out": 0, "ood": 0}
