"""What a GPU would refuse or be slowed by. These run on real CUDA if there is any, and else on a pretence."""

import contextlib
import types

import own_parts
import pretend_cuda
import pytest
import torch
from helpers import CPU, QUICK, InProcess, plan_for, quick, seeded, tiny, weights_of
from torch.utils._python_dispatch import TorchDispatchMode

import bgflab
from bgflab import models, runs, sudoku, tasks
from bgflab.analysis import MEASUREMENTS, automata, measure_sharpness, slices
from bgflab.bench.baselines import PlainLoop
from bgflab.runs import job
from bgflab.runs.grid import describe, describe_grid, trainer_for
from bgflab.runs.sweep import Sweep
from bgflab.runs.workers import Placement
from bgflab.training import data
from bgflab.training._graphs import Graphed
from bgflab.training.data import BLOCK_STEPS, TrainingData, sample_per_run
from bgflab.training.methods import METHODS

CUDA = torch.device("cuda")
SUDOKU = {"task": "sudoku", "board_size": 4, "hidden_size": 6, "feed_forward": 8, "num_layers": 1}
SUDOKU |= {"batch_size": 8, "test_examples": 8}
DEEP = {"hidden_size": 12, "num_layers": 2}


@pytest.fixture
def pretence(monkeypatch):
    with pretend_cuda.install(monkeypatch) as mode:
        yield mode


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.gpu)])
def without_waiting(request):
    """Provides CUDA, and a context in which any wait for it fails."""
    mode = request.getfixturevalue("pretence") if request.param == "pretended" else None

    @contextlib.contextmanager
    def really():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    @contextlib.contextmanager
    def by_counting():
        mode.waits.clear()
        yield
        assert mode.waits == []

    return by_counting if mode else really


cuda = pytest.mark.usefixtures("without_waiting")
no_cudnn_warning = pytest.mark.filterwarnings("error:RNN module weights")


def test_the_pretence_notices_each_kind_of_fault(pretence):
    there = torch.ones(2).cuda()
    assert (there + 1).device == pretend_cuda.GPU
    assert (float(there.sum()), pretence.waits) == (2, ["copy", "__float__"])
    rnn = torch.nn.GRU(2, 2).cuda()
    rnn.bias_hh_l0.data = rnn.bias_hh_l0.data.clone()
    for fault, message in (
        (lambda: there + torch.ones(2), "both cuda:0 and the CPU"),
        (there.numpy, "NumPy"),
        (lambda: there.normal_(generator=torch.Generator()), "another device"),
        (lambda: rnn(there[None]), "cuDNN would warn"),
    ):
        with pytest.raises((RuntimeError, TypeError), match=message):
            fault()


@no_cudnn_warning
@pytest.mark.parametrize(
    "settings",
    [
        *({"task": "SM", "model": name, "window": 2, **tiny(name)} for name in models.names()),
        *({"task": "PC", "optimizer": name, "hidden_size": 8} for name in METHODS.names()),
        {"task": "SM", "model": "transformer_relative", "position_range": 64, **tiny("transformer")},
        {"task": "PC", "model": "deep_lstm", **DEEP},
        {"task": "SM", "model": "cellular_rnn", "preload": True, "hidden_size": 8},
        {"task": "SE", "model": "call_stack_rnn", "hidden_size": 8},
        {"task": "composition_small", "model": "decoder", **DEEP},
        {"task": "PC", "model": own_parts.GRU, "optimizer": "sam"},
        {"task": "PC", "model": own_parts.GRU, "optimizer": torch.optim.AdamW},
        {"task": "PC", "optimizer": own_parts.Signum, "hidden_size": 8},
        {"task": "SM", "hidden_size": 8, "schedule": "cosine", "warmup": 2, "accumulate": 2},
        {"task": "SM", "hidden_size": 8, "optimizer": own_parts.muon, "warmup": 3},
        {"task": "SM", "model": "transformer_rotary", "answers": "autoregressive", **tiny("transformer")},
        {"task": "SM", "model": own_parts.Tagger, "answers": "autoregressive"},
        {"task": own_parts.Sparse, "hidden_size": 8, "accumulate": 2},
        SUDOKU
        | {"synaptic_strength": 1, "separate_board": True, "share_digits": True, "short_labels": "padded"},
    ],
    ids=lambda settings: " ".join(getattr(value, "__name__", str(value)) for value in settings.values()),
)
def test_a_step_never_waits_for_the_device(settings, without_waiting):
    protocol = {} if settings["task"] == "sudoku" else QUICK | {"eval_every": 12}
    trainer = trainer_for([describe(**protocol | settings)], CUDA)
    before = trainer.stack.weights.clone()
    with without_waiting():
        for _ in range(4):
            trainer.advance()
    assert trainer.stack.weights.is_cuda
    assert 0 < (trainer.stack.weights - before).abs().max() < 1


@cuda
@no_cudnn_warning
@pytest.mark.parametrize("model", ["transformer_sincos", own_parts.Tagger])
def test_a_run_with_every_extra_goes_on_on_the_gpu(model):
    settings = {"device": "cuda", "answers": "autoregressive", "metrics": "exact_match"}
    run = quick(own_parts.Sparse, model, callbacks=lambda *_: True, **settings).resume(progress=False)
    assert run.history["step"].tolist() == [4, 8, 12]
    expected = quick(own_parts.Sparse, model, **settings)
    torch.testing.assert_close(weights_of(run.model).cpu(), weights_of(expected.model).cpu())


@cuda
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "settings",
    [
        *({"model": name} for name in models.names()),
        {"model": "transformer_relative", "position_range": 64},
        {"model": "transformer_sincos", "position_range": 64},
        {"model": "tape_rnn", "task": own_parts.Sparse, "grow_memory": True},
        {"model": "rnn", "task": "PC", "confound": "label_cue", "confound_rate": 0.5},
    ],
    ids=str,
)
def test_steps_and_evaluations_can_be_captured(settings):
    spec = describe(
        **QUICK | {"task": "SM", "window": 2, "train_length": 2} | tiny(settings["model"]) | settings
    )
    trainer = trainer_for([spec], CUDA, cuda_graphs=True)
    while not trainer.is_done:
        trainer.advance()
    assert all(each._graphs for each in (trainer.stack._graphed_scores, trainer.updater._graphed))


class Flattening(own_parts.GRU):
    def forward(self, inputs):
        self.gru.flatten_parameters()
        return super().forward(inputs)


@cuda
@no_cudnn_warning
@pytest.mark.parametrize("optimizer", ["bgf", "sam", "swad", torch.optim.Adam])
def test_an_rnn_that_moves_its_weights_trains_as_on_the_cpu(optimizer):
    settings = QUICK | {"dropout": 0, "lr": 0.01, "progress": False}
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        there, here = (
            bgflab.train("PC", Flattening, optimizer, device=device, **settings).model
            for device in ("cuda", "cpu")
        )
    torch.testing.assert_close(weights_of(there.gru).cpu(), weights_of(here.gru), atol=2e-3, rtol=0)


@cuda
@no_cudnn_warning
@pytest.mark.parametrize("name", ["rnn", "deep_lstm", "transformer_alibi"])
def test_analyses_take_a_model_on_the_gpu(name):
    def analysed(model):
        numbers = [
            *bgflab.evaluate(model, 5, examples=8)["loss"],
            *measure_sharpness(model, batches=2, draws=2, batch_size=4, train_length=4),
            *slices.loss_slice(model, tasks.get("PC"), [0.1], 4, 6, seed=0)["train_loss"],
        ]
        if name == "rnn":
            strings = torch.randint(2, (8, 6), generator=seeded())
            numbers += automata.extract(model, 2, strings).answer(strings).tolist()
        return numbers

    model = models.build(name, "PC", generator=seeded(), **tiny(name)).eval()
    expected = analysed(model)
    assert analysed(model.cuda()) == pytest.approx(expected, abs=5e-3)


@cuda
def test_a_sweep_measures_and_resumes_on_the_gpu(tmp_path):
    options = {
        "accuracy_by_length": {"lengths": [3], "examples": 4},
        "extreme_length": {"examples": 2, "margin": 1},
        "sharpness": {"batches": 1, "draws": 1},
        "gradient_spectra": {"start": 0, "segment": 4, "coordinates": 8},
    }
    every = tuple(MEASUREMENTS.get(name)(**options.get(name, {})) for name in MEASUREMENTS.names())
    sweep = Sweep(plan_for(tmp_path, every, task="PC", hidden_size=4, steps=4), "cuda", checkpoint_every=0)
    sweep.run(InProcess(), progress=False)
    assert sweep.failures == {}
    assert runs.load(tmp_path)["hardware"][0] == torch.cuda.get_device_name()
    assert all(len(runs.load_measurement(tmp_path, name)) for name in MEASUREMENTS.names())


@cuda
def test_a_sweep_keeps_its_graphs_from_one_checkpoint_to_the_next(tmp_path, monkeypatch):
    built = []
    monkeypatch.setattr(job, "trainer_for", lambda *given: built.append(given) or trainer_for(*given))
    weights = []
    for name, cuda_graphs in (("kept", True), ("loaded", False)):
        plan = plan_for(tmp_path / name, task="PC", hidden_size=4, steps=4)
        Sweep(plan, "cuda", checkpoint_every=0, cuda_graphs=cuda_graphs).run(InProcess(), progress=False)
        weights.append(weights_of(runs.load_model(tmp_path / name, *plan.run_ids)))
    assert [given[2] for given in built] == [True] + [False] * 4
    torch.testing.assert_close(*weights)


@cuda
def test_batches_drawn_early_for_a_gpu_are_those_of_a_cpu(monkeypatch):
    there, here = (TrainingData(tasks.get("RS"), [0, 1], 2, range(1, 9), 0, each) for each in (CUDA, CPU))
    for step in range(300, 2 * BLOCK_STEPS + 5):
        lengths = range(1, 9 if step < 700 else 5)
        assert torch.equal(there.batch(step, lengths).inputs.cpu(), here.batch(step, lengths).inputs)
    drawn = []
    monkeypatch.setattr(
        data, "sample_per_run", lambda *given: drawn.append(given[-1]) or sample_per_run(*given)
    )
    for step in range(2 * BLOCK_STEPS + 5, 3 * BLOCK_STEPS):
        there.batch(step)
    assert set(drawn) == {3}


@cuda
def test_sudoku_trains_and_answers_on_the_gpu():
    steps = dict.fromkeys(["full_house_steps", "can_contain_steps", "hidden_single_steps"], 1)
    run = bgflab.train(**SUDOKU | steps, device="cuda", progress=False)
    assert sudoku.ask(run.model, sudoku.sample(board_size=4)[0]).text.startswith("<sos>")


def test_planning_a_sweep_opens_no_context(pretence, tmp_path):
    specs = describe_grid(task="PC", model=["rnn", own_parts.GRU], optimizer=["bgf", torch.optim.Adam])
    assert Placement.checked(specs, "cuda", None, None, cuda_graphs=True).count == 1
    Sweep(plan_for(tmp_path), "cuda")
    assert not pretence.has_context
    with pytest.raises(ValueError, match="needs about"):
        Placement.checked([describe(task="PC", hidden_size=60_000)], "cuda", None, None, cuda_graphs=False)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.unordered = set()

    def __torch_dispatch__(self, operation, classes, args=(), kwargs=None):
        name = operation.overloadpacket.__name__.strip("_")
        by_atomics = name in ("index_add", "scatter_add", "scatter_reduce", "index_reduce", "put", "cumsum")
        if by_atomics and args[0].is_floating_point():
            self.unordered.add(name)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("model", models.names())
def test_a_step_adds_in_a_fixed_order(model, monkeypatch):
    monkeypatch.setenv("BGFLAB_COMPILE", "0")
    specs = describe_grid(task="SM", model=model, window=1, seed=[0, 1], **QUICK | tiny(model))
    trainer = trainer_for(specs, torch.device("cpu"))
    with Operations() as seen:
        trainer.advance()
        trainer.advance()
    assert seen.unordered == set()


def test_all_graphs_are_captured_on_one_stream_and_pool(monkeypatch):
    class Stream:
        def wait_stream(self, other):
            pass

    captures, written = [], torch.zeros(1)
    stand_ins = {
        "device": contextlib.nullcontext,
        "stream": contextlib.nullcontext,
        "Stream": Stream,
        "current_stream": Stream,
        "graph_pool_handle": object,
        "CUDAGraph": types.SimpleNamespace,
        "graph": lambda graph, pool, stream, mode: contextlib.nullcontext(captures.append((pool, stream))),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    graphed = Graphed(torch.neg, [written])
    for length in (1, 2, 3):
        graphed._capture([torch.ones(length)])
    assert (len(captures), len(set(captures))) == (3, 1)


def test_the_benchmarks_baseline_keeps_to_float32():
    loop, seen = PlainLoop(describe(task="MD", hidden_size=4, batch_size=2), torch.device("cpu")), []
    loop.model.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    loop.step(3)
    assert (seen, torch.backends.cudnn.allow_tf32) == ([False], True)
