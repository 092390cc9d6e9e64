"""The tests marked `gpu` need CUDA. The others check the graph cache's logic with a stand-in for capture."""

import pytest
import torch
from helpers import QUICK, seeded, tiny, weights_of

import bgflab
from bgflab import models, tasks
from bgflab.runs.grid import describe_grid
from bgflab.runs.workers import worker_environments
from bgflab.training._graphs import Graphed
from bgflab.training.lengths import LengthTrainer


def doubling(capture):
    written = torch.zeros(())

    def function(x):
        written.copy_(x.sum())
        return 2 * x

    graphed, captures = Graphed(function, written), []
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
@pytest.mark.parametrize("model", models.names())
def test_graphs_equal_eager_execution_as_the_window_wraps(model):
    graphed, eager = (trained(model, device="cuda", steps=40, cuda_graphs=flag) for flag in (True, False))
    torch.testing.assert_close(graphed, eager, atol=1e-4, rtol=1e-3)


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
