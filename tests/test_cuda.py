"""The tests marked `gpu` need CUDA. The others check the graph cache's logic with a stand-in for capture."""

import pytest
import torch
from helpers import QUICK, seeded, tiny, weights_of
from pretend_cuda import recorded

import bgflab
from bgflab import models, tasks
from bgflab.runs.grid import describe_grid, trainer_for
from bgflab.runs.workers import worker_environments
from bgflab.sudoku.language import SKILLS
from bgflab.training._graphs import Graphed
from bgflab.training.lengths import LengthTrainer


def doubling(capture):
    written = torch.zeros(())

    def function(x):
        written.copy_(x.sum())
        return 2 * x

    graphed, captures = Graphed(function, [written]), []
    graphed._capture = lambda slots: captures.append(slots) or capture(function, slots)
    return graphed, written, captures


def test_one_graph_is_captured_per_shape():
    graphed, written, captures = doubling(lambda function, slots: lambda: function(*slots))
    for x in (torch.ones(2), torch.ones(3), torch.full((2,), 5.0)):
        assert torch.equal(graphed(x), 2 * x)
        assert written == x.sum()
    assert len(captures) == 2


def stale_capture(function, slots):
    result = function(*slots)
    return lambda: result


def refused_capture(function, slots):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [stale_capture, refused_capture])
def test_a_bad_graph_falls_back_with_a_warning(capture):
    graphed, written, captures = doubling(capture)
    with pytest.warns(RuntimeWarning, match="without CUDA graphs"):
        assert graphed(torch.ones(2)).tolist() == [2, 2]
    assert graphed(torch.ones(3)).tolist() == [2, 2, 2]
    assert (written, len(captures)) == (3, 1)


@pytest.mark.parametrize("capture", [stale_capture, recorded])
@pytest.mark.filterwarnings("ignore:training goes on without")
def test_capturing_leaves_no_trace_in_the_state(capture):
    total = torch.zeros(())
    graphed = Graphed(lambda x: total.add_(x + 1).clone(), [total])
    graphed._capture = lambda slots: capture(graphed._function, slots)
    assert [graphed(torch.tensor(x)).item() for x in (1.0, 2.0, 3.0)] == [2, 5, 9]


SUDOKU = {"task": "sudoku", "board_size": 4, "hidden_size": 6, "feed_forward": 8, "num_layers": 1}
SUDOKU |= {f"{skill}_steps": 6 for skill in SKILLS} | {
    "batch_size": 4,
    "test_examples": 4,
    "synaptic_strength": 1,
}
LENGTHS = QUICK | {"task": "SM", "steps": 16, "train_length": 3, "seed": [0, 1]}
FILTERS = {"optimizer": ["adam", "bgf", "add", "bgf_ema"], "window": [1, 2, 5, 6], "past_only": [False, True]}
GRAPHED = [
    *(LENGTHS | tiny(model) | {"model": model, "window": 3} for model in models.names()),
    LENGTHS | tiny("rnn") | FILTERS | {"steps": 20, "schedule": "cosine", "warmup": 8, "weight_decay": 0.1},
    *(LENGTHS | tiny("rnn") | {"optimizer": name, "accumulate": 2} for name in ("sam", "lpf_sgd", "swad")),
    SUDOKU
    | {
        "optimizer": "bgf",
        "window": 3,
        "separate_board": True,
        "share_digits": True,
        "short_labels": "padded",
    },
    SUDOKU | {"held_out": ["few_digits", "digits_and_rows"]},
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("where", ["recorded", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("grid", GRAPHED)
def test_a_whole_step_replays_as_eager_execution_would_take_it(grid, where, monkeypatch):
    """The windows wrap round, the rate changes, and Sudoku goes through its phases."""
    monkeypatch.setenv("BGFLAB_COMPILE", "0")
    device, captured, capture = torch.device("cuda" if where == "cuda" else "cpu"), set(), Graphed._capture

    def noted(graphed, slots):
        captured.add(graphed._function.__name__)
        return capture(graphed, slots) if where == "cuda" else recorded(graphed._function, slots)

    monkeypatch.setattr(Graphed, "_capture", noted)
    weights = []
    for cuda_graphs in (True, False):
        trainer = trainer_for(describe_grid(**grid), device, cuda_graphs)
        while not trainer.is_done:
            trainer.advance()
        weights.append(torch.stack([weights_of(run.model) for run in trainer.results()]))
    assert captured == {"_pass", "_step"} | ({"_scores"} if "steps" in grid else set())
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


def test_local_workers_take_one_gpu_each(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    assert [each["CUDA_VISIBLE_DEVICES"] for each in worker_environments(3, torch.device("cuda"))] == [
        "4",
        "6",
        "4",
    ]
    assert "CUDA_VISIBLE_DEVICES" not in worker_environments(1, torch.device("cuda:1"))[0]


def trained(model, **settings):
    grid = (
        QUICK | tiny(model) | {"optimizer": ["adam", "bgf"], "window": 3, "seed": [0, 1], "progress": False}
    )
    return torch.stack(
        [weights_of(run.model).cpu() for run in bgflab.train_many("SM", model, **grid | settings)]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("model", models.names())
def test_cuda_agrees_with_the_cpu(model):
    inputs, built = tasks.get("SM").sample(4, 7, seeded()).inputs, models.build(model, "SM").eval()
    torch.testing.assert_close(built(inputs), built.cuda()(inputs.cuda()).cpu(), atol=1e-4, rtol=1e-4)
    settings = {"dropout": 0} if "transformer" in model else {}
    on_cuda, on_cpu = (trained(model, device=device, **settings) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_cuda, on_cpu, atol=1e-4, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_graphs_follow_a_changing_learning_rate():
    specs, results = describe_grid(task="SM", hidden_size=16, window=3, **QUICK), []
    for cuda_graphs in (True, False):
        trainer = LengthTrainer(specs, torch.device("cuda"), cuda_graphs)
        while not trainer.is_done:
            trainer.advance()
            trainer.updater.lr *= 1.3
        results.append(trainer.stack.weights)
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-3)
