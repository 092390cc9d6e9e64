"""What people do to a model in plain PyTorch has the same effect here."""

import copy
import functools
import pickle

import pytest
import torch
from helpers import ON_CPU, QUICK, seeded, weights_of
from own_parts import GRU
from torch import nn
from torch.utils.checkpoint import checkpoint

import bgflab
from bgflab import models, tasks
from bgflab.models.registry import fast_path
from bgflab.runs.grid import describe
from bgflab.runs.identity import run_id


def train(model, optimizer="adam", task="PC", **settings):
    return bgflab.train(task, model, optimizer, **QUICK | ON_CPU | settings)


def built(name="rnn", **sizes):
    return models.build(name, "PC", hidden_size=16, generator=seeded(), **sizes)


def zeroed(gradient):
    return gradient * 0


@pytest.mark.parametrize("own_part", [[], ["readout"]])
def test_an_optimizer_on_the_original_model_is_refused(own_part):
    model = built()

    def groups(params):
        return torch.optim.Adam([*model.cell.parameters(), *params[-2:] * len(own_part)])

    with pytest.raises(
        ValueError, match=r"another model's parameters, and not this one's cell\.input\.weight"
    ):
        train(model, groups)


def test_an_optimizer_may_step_master_copies():
    class Mastered(torch.optim.SGD):
        def __init__(self, params):
            self.pairs = [(each, nn.Parameter(each.detach().clone())) for each in params]
            super().__init__([master for _, master in self.pairs], lr=0.1)

        def step(self):
            for each, master in self.pairs:
                master.grad = each.grad
            super().step()
            for each, master in self.pairs:
                each.copy_(master)

    plain = train(built(), torch.optim.SGD, lr=0.1)
    assert torch.equal(weights_of(train(built(), Mastered).model), weights_of(plain.model))


@pytest.mark.parametrize(
    "stop",
    [
        lambda model: model.readout.register_full_backward_hook(lambda _, into, __: (into[0] * 0,)),
        lambda model: model.readout.register_full_backward_pre_hook(lambda _, out: (out[0] * 0,)),
        lambda model: [each.register_hook(zeroed) for each in model.cell.parameters()],
        lambda model: [
            each.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", None))
            for each in model.cell.parameters()
        ],
    ],
)
def test_hooks_on_gradients_act(stop):
    def hooking(model):
        stop(model)
        return torch.optim.Adam(model.parameters())

    hooked = built()
    stop(hooked)
    for run in (train(hooked), train(built(), hooking), train(lambda: hooked)):
        assert torch.equal(weights_of(run.model.cell), weights_of(built().cell))
    assert not torch.equal(weights_of(train(built()).model.cell), weights_of(built().cell))


def test_hooks_count_in_a_run_id_and_reach_a_sweep(tmp_path):
    model = built()
    plain = run_id(describe(task="PC", model=model))
    model.readout.weight.register_hook(lambda gradient: gradient * 0)
    assert run_id(describe(task="PC", model=model)) != plain
    table = bgflab.sweep("PC", model, "adam", store=tmp_path, workers=1, **QUICK | ON_CPU)
    stored = bgflab.runs.load_model(tmp_path, table["run_id"][0], model=model)
    assert torch.equal(stored.readout.weight, model.readout.weight)
    assert not torch.equal(stored.readout.bias, model.readout.bias)


def test_hooks_fire_once_a_step_through_sudokus_phases():
    passes = []

    def hooking(model):
        model.readout.register_forward_hook(lambda *_: passes.append("forward"))
        model.readout.weight.register_post_accumulate_grad_hook(lambda _: passes.append("backward"))
        return torch.optim.Adam(model.parameters())

    bgflab.train(
        "sudoku",
        optimizer=hooking,
        hidden_size=48,
        full_house_steps=1,
        can_contain_steps=1,
        hidden_single_steps=1,
        batch_size=4,
        test_examples=4,
        **ON_CPU,
    )
    assert passes.count("backward") == 3
    assert passes.count("forward") >= 3


@pytest.mark.parametrize("accumulate", [1, 2])
def test_an_own_optimizer_leaves_an_unused_layer_alone(accumulate):
    model = GRU(2, 2)
    model.unused = nn.Linear(2, 2)
    run = train(model, torch.optim.AdamW, weight_decay=0.5, accumulate=accumulate)
    assert torch.equal(weights_of(run.model.unused), weights_of(model.unused))
    assert not torch.equal(weights_of(run.model.gru), weights_of(model.gru))


def test_reentrant_checkpointing_changes_nothing():
    class Recomputing(nn.Linear):
        def forward(self, inputs):
            if not torch.is_grad_enabled():
                return super().forward(inputs)
            return checkpoint(super().forward, inputs, use_reentrant=True)

    plain, saving = built(), built()
    plain.readout, saving.readout = nn.Linear(16, 2), Recomputing(16, 2)
    saving.load_state_dict(plain.state_dict())
    assert torch.equal(weights_of(train(saving).model), weights_of(train(plain).model))


@pytest.mark.parametrize("shared", ["layer", "tensor", "cached layer", "statistics"])
def test_runs_do_not_train_shared_weights_for_each_other(shared):
    pretrained = GRU(2, 2)
    pretrained.head.requires_grad_(False)
    before, load = copy.deepcopy(pretrained.state_dict()), functools.cache(lambda: GRU(2, 2).gru)

    def network():
        model = GRU(2, 2)
        if shared == "tensor":
            model.embedding = nn.Embedding.from_pretrained(pretrained.embedding.weight.data, freeze=False)
        elif shared == "statistics":
            model.head = pretrained.head
        else:
            model.gru = pretrained.gru if shared == "layer" else load()
        return model

    _, second = bgflab.train_many("PC", network, "adam", seed=[0, 1], **QUICK | ON_CPU)
    torch.testing.assert_close(pretrained.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(weights_of(second.model), weights_of(train(network, seed=1).model))


class Steered(GRU):
    def __init__(self):
        super().__init__(2, 2)
        self.shift = nn.Parameter(torch.zeros(2))
        self.shift.is_shift = True
        self.head.register_forward_hook(lambda _, __, output: output + self.shift)


def test_a_copy_keeps_tags_and_its_hooks_use_its_own_weights():
    def tagged_only(params):
        return torch.optim.SGD([each for each in params if hasattr(each, "is_shift")], 0.1)

    model = Steered()
    first = train(model, tagged_only).model
    second = train(first, tagged_only).model
    assert not model.shift.any()
    assert first.shift.all()
    assert (second.shift != first.shift).all()


def test_a_model_with_a_wrapped_forward_trains():
    plain, wrapped = built(), built()
    plain.register_forward_hook(lambda *_: None)
    wrapped.forward = torch.compile(wrapped.forward, backend="eager")
    torch.testing.assert_close(weights_of(train(wrapped).model), weights_of(train(plain).model))


@pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")
def test_a_built_model_with_a_computed_weight_trains():
    model = built()
    nn.utils.weight_norm(model.readout)
    assert not torch.equal(train(model).model.readout.weight_g, model.readout.weight_g)


def test_a_layer_hears_that_an_evaluation_is_over():
    class Pausing(nn.Linear):
        def train(self, mode=True):
            self.scale = 1 if mode else 0
            return super().train(mode)

        def forward(self, inputs):
            return self.scale * super().forward(inputs)

    model = built()
    model.readout = Pausing(16, 2)
    often, once = (train(model, eval_every=every).model for every in (2, QUICK["steps"]))
    assert torch.equal(weights_of(often), weights_of(once))
    bgflab.evaluate(model.train(), 5)
    assert model.readout.scale == 1


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("transformer_none", lambda model: setattr(model.layers[0].dropout, "p", 0.5)),
        ("transformer_none", lambda model: setattr(model.layers[0].attention_norm, "eps", 1.0)),
        ("transformer_none", lambda model: model.layers.append(model.layers[0])),
        ("transformer_alibi", lambda model: setattr(model.layers[1].attention, "encoding", "none")),
        ("stack_rnn", lambda model: setattr(model, "rewritten", lambda memory, *_: memory)),
        ("tape_rnn", lambda model: model.value.append(nn.ReLU())),
        ("rnn", lambda model: setattr(model.readout, "bias", None)),
        ("rnn", lambda model: setattr(model, "readout", nn.Sequential(nn.Dropout(), model.readout))),
    ],
)
def test_an_edited_model_runs_as_edited(name, edit):
    model = built(name)
    assert fast_path(copy.deepcopy(model))
    edit(model)
    as_module = copy.deepcopy(model)
    as_module.register_forward_hook(lambda *_: None)
    assert torch.equal(weights_of(train(model).model), weights_of(train(as_module).model))
    assert bgflab.evaluate(model, 6).equals(bgflab.evaluate(as_module, 6))


def test_a_model_goes_on_to_another_task_once_its_layers_fit():
    model = train(GRU).model
    for layer, fitting in (
        ("embedding", nn.Embedding(3, model.gru.input_size)),
        ("head", nn.Linear(model.gru.hidden_size, 5)),
    ):
        with pytest.raises(ValueError, match="built for parity_check, whose tokens do not fit"):
            train(model, task="CN")
        setattr(model, layer, fitting)
    assert len(bgflab.evaluate(model, 5, task="CN")) == 1
    assert train(model, task="CN").model(tasks.get("CN").sample(4, 6).inputs).shape[-1] == 5
    assert train(built(), task="EP").model.task.name == "even_pairs"


@pytest.mark.parametrize("name", models.names())
def test_an_unedited_model_keeps_its_fast_path(name):
    assert fast_path(pickle.loads(pickle.dumps(built(name))).double().eval())
