import dataclasses
import functools
import importlib
import sys

import own_parts
import pytest
import torch
from helpers import ON_CPU, QUICK, seeded, weights_of

import bgflab
from bgflab import models, optim
from bgflab.runs.grid import describe
from bgflab.runs.identity import run_id
from bgflab.training.methods import METHODS


def train(task="PC", **settings):
    return bgflab.train(task, **QUICK | ON_CPU | settings)


def test_own_task_model_and_optimizer_learn_together():
    before = torch.get_rng_state()
    by_object = train(
        own_parts.LastToken(), model=own_parts.GRU, optimizer=own_parts.Signum, steps=80, width=12
    )
    assert torch.equal(torch.get_rng_state(), before)
    assert by_object.final_test_accuracy == 1
    assert by_object.model.gru.hidden_size == 12
    by_name = train(
        "own_parts:LastToken", model="own_parts:GRU", optimizer="own_parts:Signum", steps=80, width=12
    )
    assert torch.equal(weights_of(by_name.model), weights_of(by_object.model))
    assert bgflab.evaluate(by_name.model, 20, task=own_parts.LastToken())["accuracy"][0] > 0.9


@pytest.mark.parametrize(
    ("own", "named"),
    [
        ({"optimizer": torch.optim.Adam}, {"optimizer": "adam"}),
        ({"optimizer": optim.BGF, "window": 3}, {"optimizer": "bgf", "window": 3}),
        (
            {"optimizer": lambda params, lr: optim.SAM(torch.optim.Adam(params, lr), rho=0.5)},
            {"optimizer": "sam"},
        ),
    ],
)
def test_a_torch_optimizer_follows_the_same_protocol(own, named):
    first, second = (train("SM", hidden_size=8, lr=0.01, max_grad_norm=0.1, **each) for each in (own, named))
    torch.testing.assert_close(weights_of(first.model), weights_of(second.model))
    assert first.gradient_evaluations == second.gradient_evaluations


def test_an_optimizer_that_reevaluates_the_loss():
    def lbfgs(params):
        return torch.optim.LBFGS(params, max_iter=5, line_search_fn="strong_wolfe")

    settings = {"hidden_size": 8, "batch_size": 256, "train_length": 1, "max_grad_norm": None}
    run = train(own_parts.LastToken, optimizer=lbfgs, **settings)
    assert run.gradient_evaluations > 12
    assert run.history["train_loss"].iloc[-1] < 0.01


@pytest.mark.parametrize("optimizer", ["bgf", "sam", "lpf_sgd", "swad"])
def test_own_model_under_every_kind_of_method(optimizer):
    run = train(own_parts.LastToken, model=own_parts.Fused, optimizer=optimizer, lr=0.05, steps=60)
    assert run.history["train_loss"].iloc[-1] < run.history["train_loss"].iloc[0] / 2


class Tempered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.temperature = torch.nn.Embedding(2, 2), torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, inputs):
        return self.table(inputs[:, -1]) / self.temperature


@pytest.mark.parametrize("optimizer", [*METHODS.names(), torch.optim.Adam])
def test_a_scalar_parameter_trains(optimizer):
    temperature = train(model=Tempered, optimizer=optimizer).model.temperature
    assert temperature.shape == ()
    assert 0 < abs(temperature.item() - 1) < 0.1


@pytest.mark.parametrize("kind", [own_parts.Signum, torch.optim.SGD, own_parts.Forgetful])
def test_an_optimizer_with_a_scheduler_trains_as_without(kind):
    def scheduled(params):
        optimizer = kind(params)
        scheduler = torch.optim.lr_scheduler.ConstantLR(optimizer, factor=1)
        optimizer.register_step_post_hook(lambda *_: scheduler.step())
        return optimizer

    first, second = (train(hidden_size=4, optimizer=each).model for each in (scheduled, kind))
    assert torch.equal(weights_of(first), weights_of(second))


@pytest.mark.parametrize("optimizer", ["adam", "sam", "lpf_sgd", lambda p: optim.SAM(torch.optim.Adam(p))])
def test_batch_statistics_move_once_a_step(optimizer):
    run = train(model=own_parts.GRU, optimizer=optimizer, batch_size=16)
    assert run.model.head[0].num_batches_tracked == QUICK["steps"]


def test_swads_model_has_the_statistics_of_its_own_weights():
    settings = {"model": own_parts.GRU, "lr": 0.1, "batch_size": 256, "train_length": 1}
    model = train(own_parts.LastToken, optimizer="swad", **settings).model
    states = model.gru(model.embedding(torch.arange(3)[:, None]))[0][:, -1]
    torch.testing.assert_close(model.head[0].running_mean, states.mean(dim=0), atol=0.1, rtol=0)


@pytest.mark.parametrize("model", ["lstm", own_parts.GRU])
@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), lambda: torch.device("meta")]
)
def test_the_callers_modes_do_not_change_a_run(model, mode):
    sizes = {"hidden_size": 8} if model == "lstm" else {}
    plain = train(model=model, **sizes)
    expected = bgflab.evaluate(plain.model, 5)
    with mode():
        inside, scores = train(model=model, **sizes), bgflab.evaluate(plain.model, 5)
    assert torch.equal(weights_of(inside.model), weights_of(plain.model))
    assert scores.equals(expected)


def test_a_built_model_is_copied_and_its_frozen_weights_stay():
    model = models.build("rnn", "PC", hidden_size=8, generator=seeded())
    model.cell.requires_grad_(False)
    before = weights_of(model)
    run = train(model=model, optimizer="adamw")
    assert torch.equal(weights_of(model), before)
    assert torch.equal(weights_of(run.model.cell), weights_of(model.cell))
    assert not torch.equal(weights_of(run.model.readout), weights_of(model.readout))


def test_prefixes_settle_clashes_and_reach_keyword_arguments():
    def network(task, momentum=0.5, **more):
        assert (momentum, more) == (0.1, {"seed": 7})
        return own_parts.Fused(task)

    run = train(model=network, model_momentum=0.1, optimizer_momentum=0.8, model_seed=7)
    assert [run.settings[key] for key in ("model_momentum", "optimizer_momentum", "model_seed")] == [
        0.1,
        0.8,
        7,
    ]
    with pytest.raises(ValueError, match="write model_momentum or optimizer_momentum"):
        train(model=network, momentum=0.1)


NOTEBOOK = """
import torch
from bgflab.tasks import Task

RATE = 0.1
TABLE = {"scale": torch.ones(2)}

def helper():
    return 2 * TABLE["scale"][0]

def closed(factor):
    return lambda: factor

SHRINK = closed(0.5)

class Base(torch.optim.SGD):
    floor = 0.001

class Mine(Base):
    def __init__(self, params, momentum=0.9):
        super().__init__(params, lr=self.floor + RATE * float(helper()) * SHRINK(), momentum=momentum)

class Modulo(Task):
    input_size = output_size = 5

    def __init__(self, modulus):
        self.modulus = modulus

    def answer(self, inputs):
        return inputs.sum(axis=1, keepdims=True) % self.modulus

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 5)

    def forward(self, inputs):
        return self.table(inputs).mean(1)

settings = dict(task=Modulo(3), model=Net, optimizer=Mine, momentum=0.8)
"""


def in_a_notebook(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["settings"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RATE = 0.1", "RATE = 0.2"),
        ("torch.ones(2)", "torch.zeros(2)"),
        ("2 * TABLE", "3 * TABLE"),
        ("closed(0.5)", "closed(0.6)"),
        ("floor = 0.001", "floor = 0.002"),
        ("momentum=0.9", "momentum=0.7"),
        ("momentum=0.8", "momentum=0.7"),
        ("Modulo(3)", "Modulo(4)"),
        ("inputs.sum", "inputs.prod"),
        (".mean(1)", ".sum(1)"),
        ("Embedding(5, 5)", "Embedding(5, 5, max_norm=1)"),
    ],
)
def test_any_edit_changes_the_id(old, new):
    assert run_id(describe(**in_a_notebook(NOTEBOOK.replace(old, new)))) != run_id(
        describe(**in_a_notebook(NOTEBOOK))
    )


def test_rerunning_a_cell_or_training_keeps_the_id():
    settings = in_a_notebook(NOTEBOOK)
    before = run_id(describe(**settings))
    train(**settings)
    assert run_id(describe(**settings)) == before
    assert run_id(describe(**in_a_notebook("# a comment\n\n" + NOTEBOOK))) == before


def test_partial_arguments_and_weights_count_towards_the_id():
    variants = [{"optimizer": functools.partial(torch.optim.SGD, lr=lr)} for lr in (0.1, 0.2)]
    variants += [
        {"model": models.build("rnn", "PC", hidden_size=2, generator=seeded(seed))} for seed in (0, 1)
    ]
    assert len({run_id(describe(task="PC", **variant)) for variant in variants}) == 4


@pytest.mark.parametrize("imports", ["import my_config\n", "    import my_config\n"])
def test_a_constant_in_another_module_counts_towards_the_id(imports, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    header, body = "import torch\ndef make(params):\n", "    return torch.optim.SGD(params, my_config.RATE)\n"
    (tmp_path / "my_method.py").write_text(
        header + imports + body if imports[0] == " " else imports + header + body
    )
    ids = set()
    for rate in (0.1, 0.2):
        (tmp_path / "my_config.py").write_text(f"RATE = {rate}")
        importlib.invalidate_caches()
        ids.add(run_id(describe(task="PC", optimizer="my_method:make")))
        for name in ("my_method", "my_config"):
            sys.modules.pop(name, None)
    assert len(ids) == 2


@pytest.mark.parametrize(
    "source",
    [
        "@functools.cache\ndef rate(): return 0.1",
        "RATES = types.MappingProxyType({'a': 0.1})\ndef rate(): return RATES['a']",
        "def rate(): return rate.value\nrate.value = 0.1",
        "f = functools.singledispatch(abs)\nf.register(int, lambda _: 0.1)\ndef rate(): return f(1)",
        "cfg = types.ModuleType('cfg')\ncfg.A = 0.1\ndef rate(c=cfg): return getattr(c, 'A')",
    ],
)
def test_indirect_constants_count_towards_the_id(source):
    def identify(text):
        namespace = {"__name__": "__main__"}
        exec(
            f"import functools, types, torch\n{text}\nmake = lambda p: torch.optim.SGD(p, rate())", namespace
        )
        return run_id(describe(task="PC", optimizer=namespace["make"]))

    assert identify(source) == identify(source) != identify(source.replace("0.1", "0.2"))


def test_a_partials_settings_show_in_its_name():
    spec = describe(task="PC", optimizer=functools.partial(torch.optim.SGD, lr=0.5))
    assert spec.settings["optimizer"].endswith("SGD(lr=0.5)")


def test_modes_reach_an_optimizer_behind_bgf():
    calls = []

    class TwoModes(torch.optim.SGD):
        def train(self):
            calls.append("train")

        def eval(self):
            calls.append("eval")

    train(hidden_size=4, optimizer=lambda params: optim.BGFWrapper(TwoModes(params)))
    assert calls[:3] == ["train", "eval", "train"]
    assert not hasattr(optim.BGF([torch.zeros(1)]), "train")


@dataclasses.dataclass
class Echo(bgflab.tasks.Task):
    end_token: int = 2
    input_size = output_size = 3

    def output_length(self, input_length):
        return input_length

    def answer(self, inputs):
        return inputs


def test_a_dataclass_task_whose_answers_may_lack_the_end_token():
    assert Echo().solve(["010", "022"]).mask.tolist() == [[True, True, True], [True, True, False]]
    first, second = bgflab.train_many([Echo(2), Echo(1)], hidden_size=4, **QUICK | ON_CPU)
    assert first.final_test_accuracy != second.final_test_accuracy


class Fractional(own_parts.LastToken):
    def answer(self, inputs):
        return inputs.mean(axis=1, keepdims=True)


class Overflowing(own_parts.LastToken):
    output_size = 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "no_such_module:Net"}, "cannot import 'no_such_module:Net'"),
        ({"model": "own_parts:Missing"}, "no attribute 'Missing'"),
        ({"model": own_parts.GRU, "widht": 3}, "did you mean 'width'"),
        ({"model": lambda depth: None}, "missing a required argument: 'depth'"),
        ({"model": lambda: None}, "must give an nn.Module"),
        ({"model": torch.nn.Identity}, "needs trainable parameters"),
        ({"model": own_parts.GRU, "task": "RS"}, "GRU returned shape"),
        ({"model": lambda: own_parts.GRU(3, 2), "task": "CN"}, "5 classes"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "pass the class"),
        ({"optimizer": lambda params: None}, "must give a torch.optim.Optimizer"),
        ({"optimizer": lambda params, lr: None}, "missing a required argument: 'lr'"),
        ({"optimizer": torch.optim.SGD, "lr": -1}, r"SGD\(lr=-1\): Invalid learning rate"),
        ({"model": lambda: torch.nn.LazyLinear(2)}, "lazy layers"),
        ({"task": Fractional}, "not a whole number"),
        ({"task": Overflowing}, "output token outside 0 to 1"),
    ],
)
def test_mistakes_name_their_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        train(**settings)
