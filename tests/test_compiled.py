import ctypes

import numpy as np
import pytest
import torch
from helpers import ON_CPU, QUICK, built_from, needs_compiler, seeded, tiny
from torch.nn.functional import cross_entropy, pad

import bgflab
from bgflab import models, tasks
from bgflab.bench import timing
from bgflab.models.compiled import Runs, compiled_path, library
from bgflab.runs.grid import describe_grid
from bgflab.studies.main_benchmark import RECURRENT, TRANSFORMERS
from bgflab.tasks import Batch
from bgflab.tasks.confounds import LabelCue
from bgflab.training.lengths import LengthTrainer

pytestmark = needs_compiler
each_model = pytest.mark.parametrize("name", RECURRENT + TRANSFORMERS)
WITH_POSITIONS = TRANSFORMERS[1:]
PRODUCTS = """
#include "sparse.h"
extern "C" void products(Vector* results, Vector* start, Vector* gate, float* a, Vector* b,
                         int64_t rows, int64_t terms, int64_t columns, int64_t down, int64_t along) {
  const int64_t width = columns / LANES;
  auto matrix = [=](Vector* data, int64_t count) { return Matrix{data, count, width, width, 2}; };
  Sums sums = {matrix(results, rows), matrix(start, rows), true, matrix(gate, rows)};
  multiply(sums, {a, down, along}, matrix(b, terms));
  sums.result.data += rows * width;
  multiply_sparse(sums, {a, down, along}, matrix(b, terms));
}
"""


def perturbed(name, task, seed=0, **settings):
    source = seeded(seed)
    model = models.build(name, task, generator=source, **tiny(name) | settings).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn(parameter.shape, generator=source) / parameter.shape[-1] ** 0.5
    return model


def mostly_silent(name, task, **settings):
    """With biases so low that each ReLU lets about a tenth through, as after training."""
    model = perturbed(name, task, **settings)
    with torch.no_grad():
        for key, bias in model.named_parameters():
            if key.endswith(("recurrent.bias", "expand.bias")):
                bias[torch.rand(len(bias), generator=seeded()) < 0.8] -= 9
    return model


def stacked_batch(task, runs, examples, length):
    return Batch(*(part.unflatten(0, (runs, -1)) for part in task.sample(runs * examples, length, seeded())))


def assert_equal_to_readable(built, lengths, examples=7):
    path, weights = compiled_path(built[0], len(built)), Runs([list(model.parameters()) for model in built])
    for length in lengths:
        batch = stacked_batch(built[0].task, len(built), examples, length)
        gradients = [[torch.full_like(p, torch.nan) for p in model.parameters()] for model in built]
        # Whatever an earlier call left in the scratch memory must not matter.
        for scratch in path._runner._scratch.values():
            scratch.fill_(255)
        scores = path.scores(batch, weights, Runs(gradients))
        assert torch.equal(path.scores(batch, weights), scores)

        for model, inputs, targets, mask, found, score in zip(
            built, *batch, gradients, scores.T, strict=True
        ):
            logits = model(inputs)
            loss = cross_entropy(logits.flatten(0, 1), targets.flatten())
            accuracy = (logits.argmax(dim=2) == targets)[mask].double().mean()
            assert score.tolist() == pytest.approx([loss.item(), accuracy.item()], rel=1e-5)
            for ours, expected in zip(found, torch.autograd.grad(loss, [*model.parameters()]), strict=True):
                torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4 * expected.abs().max() + 1e-7)


@each_model
@pytest.mark.parametrize("task", ["MAB", "SM", LabelCue(tasks.get("BS"), 0.5)], ids=["MAB", "SM", "cue"])
@pytest.mark.parametrize(("runs", "computation_steps"), [(1, 0), (3, 1)])
def test_loss_accuracy_and_gradients_equal_the_readable_model(name, task, runs, computation_steps):
    built = [perturbed(name, task, run, computation_steps=computation_steps) for run in range(runs)]
    assert_equal_to_readable(built, lengths=[14, 1, 2, 9, 3])


@pytest.mark.parametrize("name", TRANSFORMERS[:3])
@pytest.mark.parametrize("heads", [4, 8])
def test_heads_of_eight_features(name, heads):
    for limit in (None, 90)[: 1 + (name in WITH_POSITIONS)]:
        sizes = {"hidden_size": 8 * heads, "num_heads": heads} | ({"position_range": limit} if limit else {})
        assert_equal_to_readable([perturbed(name, "SM", **sizes)], lengths=[18, 1, 4])
        # Several blocks of queries. Among more examples, some ReLU would be within rounding of its kink.
        assert_equal_to_readable([perturbed(name, "SM", **sizes)], lengths=[35], examples=1)
    assert_equal_to_readable([perturbed(name, "PC", hidden_size=8 * heads, num_heads=heads)], lengths=[9])


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize(
    ("hidden_size", "examples"), [(1, 1), (3, 2), (9, 33), (23, 14), (40, 5), (128, 70), (400, 3)]
)
def test_sizes_that_fill_no_whole_vector_or_block(name, hidden_size, examples):
    assert_equal_to_readable([perturbed(name, "RS", hidden_size=hidden_size)], [5, 2], examples)


@pytest.mark.parametrize("name", ["rnn", "stack_rnn", "tape_rnn"])
@pytest.mark.parametrize(("hidden_size", "examples"), [(33, 1), (75, 33), (128, 70), (300, 3)])
def test_skipping_the_zeros_of_a_hidden_state(name, hidden_size, examples):
    assert_equal_to_readable([mostly_silent(name, "RS", hidden_size=hidden_size)], [5, 1], examples)


@pytest.mark.parametrize(("width", "length"), [(32, 4), (64, 9), (112, 150)])
def test_skipping_the_zeros_of_a_feed_forward_layer(width, length):
    model = mostly_silent("transformer_alibi", "RS", hidden_size=width, num_heads=8, num_layers=2)
    assert_equal_to_readable([model], [length], examples=2)


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    return built_from(PRODUCTS, tmp_path_factory.mktemp("products")).products


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "terms", "columns"), [(1, 1, 16), (17, 64, 64), (70, 97, 208), (259, 515, 144)]
)
@pytest.mark.parametrize("density", [0, 0.05, 0.5, 1])
def test_skipping_zeros_changes_no_bit(products, rows, terms, columns, density, is_transposed):
    source = seeded()
    a, b, start, gate = (
        torch.randn(shape, generator=source)
        for shape in ((rows, terms), (terms, columns), (rows, columns), (rows, columns))
    )
    a *= torch.rand(a.shape, generator=source) < density
    # What lies beside a factor must not count.
    padded = pad(a.T if is_transposed else a, (0, 64), value=torch.nan).contiguous()
    results = torch.full((2, rows, columns), torch.nan)
    strides = (1, rows + 64) if is_transposed else (terms + 64, 1)
    addresses = (ctypes.c_void_p(each.data_ptr()) for each in (results, start, gate, padded, b))
    products(*addresses, *map(ctypes.c_int64, (rows, terms, columns, *strides)))
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], (start + a @ b).relu() * (gate > 0), rtol=0, atol=2e-4)


def test_a_unit_that_is_not_a_number_is_not_skipped():
    model = mostly_silent("rnn", "PC", hidden_size=128).requires_grad_(False)
    # Only the token "0" makes it so, and the readout comes after a blank.
    model.cell.input.weight[5, 0] = torch.nan
    assert bgflab.evaluate(model, 9)["loss"].isna().all()


@pytest.mark.parametrize("name", TRANSFORMERS)
@pytest.mark.parametrize(("width", "heads", "layers"), [(16, 16, 1), (48, 2, 3), (32, 1, 2), (128, 8, 2)])
def test_heads_of_any_size_and_several_blocks_of_queries(name, width, heads, layers):
    model = perturbed(name, "RS", hidden_size=width, num_heads=heads, num_layers=layers)
    assert_equal_to_readable([model], lengths=[53, 4], examples=3)


@pytest.mark.parametrize("name", WITH_POSITIONS)
@pytest.mark.parametrize(("width", "heads", "limit"), [(16, 16, 106), (48, 2, 2048), (32, 4, 200)])
def test_randomized_positions(name, width, heads, limit):
    sizes = {"hidden_size": width, "num_heads": heads, "position_range": limit}
    assert_equal_to_readable(
        [perturbed(name, "RS", run, **sizes) for run in range(2)], [53, 1, 4], examples=3
    )


@pytest.mark.parametrize("name", ["stack_rnn", "tape_rnn"])
@pytest.mark.parametrize("cell_size", [3, 17])
@pytest.mark.parametrize(("cells", "grow"), [(1, False), (2, False), (4, False), (5, False), (3, True)])
def test_overflow_and_wrap_around(name, cell_size, cells, grow):
    model = perturbed(name, "RS", memory_size=cells, cell_size=cell_size, grow_memory=grow)
    assert_equal_to_readable([model], lengths=[11, 8, 3, 4])


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize("task", ["PC", "RS", LabelCue(tasks.get("PC"), 0.5)], ids=["PC", "RS", "cue"])
def test_examples_that_start_alike_or_are_the_same(name, task):
    assert_equal_to_readable([perturbed(name, task, hidden_size=130)], lengths=[1, 3, 12], examples=150)


@pytest.mark.parametrize("name", RECURRENT)
def test_equal_inputs_keep_their_own_targets_and_guesses(name):
    model, source = perturbed(name, "RS", hidden_size=24), seeded()
    inputs, targets = torch.randint(2, (2, 1, 90, 3), generator=source)
    mask = torch.rand(targets.shape, generator=source) < 0.5
    logits = model(inputs[0])
    expected = torch.autograd.grad(
        cross_entropy(logits.flatten(0, 1), targets.flatten()), [*model.parameters()]
    )

    found, guesses = [torch.empty_like(each) for each in expected], torch.empty_like(targets)
    scores = compiled_path(model).scores(
        Batch(inputs, targets, mask), Runs([[*model.parameters()]]), Runs([found]), guesses=guesses
    )
    torch.testing.assert_close(found, list(expected))
    assert torch.equal(guesses[0], logits.argmax(dim=2))
    assert scores[1].item() == pytest.approx((guesses == targets)[mask].double().mean().item())


def test_saturated_gates_and_logits():
    model = perturbed("lstm", "PC").requires_grad_(False)
    model.gates.bias.copy_(torch.linspace(-300, 300, 64)[torch.randperm(64, generator=seeded())])
    model.readout.weight.mul_(500)
    assert_equal_to_readable([model.requires_grad_()], lengths=[6])


@each_model
def test_a_weight_that_is_not_a_number_reaches_the_loss(name):
    model = perturbed(name, "PC").requires_grad_(False)
    next(model.parameters())[0, 0] = torch.nan
    assert bgflab.evaluate(model, 9)["loss"].isna().all()


@each_model
def test_a_run_is_the_same_in_any_stack_and_on_any_number_of_threads(name):
    built = [perturbed(name, "RS", run) for run in range(3)]
    batch, path = stacked_batch(built[0].task, 3, 5, 6), compiled_path(built[0])
    alone = path.scores(Batch(*(part[2:] for part in batch)), Runs([list(built[2].parameters())]))
    torch.set_num_threads(2)
    try:
        together = path.scores(batch, Runs([list(model.parameters()) for model in built]))
    finally:
        torch.set_num_threads(1)
    assert torch.equal(together[:, 2:], alone)


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in RECURRENT + TRANSFORMERS]
    + [(name, {"position_range": 40, "dropout": rate}) for name in WITH_POSITIONS for rate in (0, 0.1)],
)
def test_training_agrees_with_the_pytorch_path(name, settings, monkeypatch):
    specs = describe_grid(
        task="SM", model=name, window=3, seed=[0, 1], **tiny(name), **QUICK | settings | {"batch_size": 20}
    )
    compiled = LengthTrainer(specs, torch.device("cpu"))
    monkeypatch.setenv("BGFLAB_COMPILE", "0")
    plain = LengthTrainer(specs, torch.device("cpu"))
    assert type(compiled.stack) is not type(plain.stack)
    while not plain.is_done:
        compiled.advance()
        plain.advance()
        # Dropout is on, and both paths take the same masks and positions.
        torch.testing.assert_close(compiled.stack.gradients, plain.stack.gradients, rtol=0, atol=2e-6)
    assert np.array(compiled.histories) == pytest.approx(np.array(plain.histories), rel=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"window": [1, 2, 5, 8], "balance": [0.2, 1]},
        {"optimizer": ["adam", "adamw", "ema", "add", "bgf"], "momentum": [0, 0.3, 0.9], "lr": [1e-3, 0.1]},
        {"window": 3, "max_grad_norm": [None, 1e-3, 1e3], "weight_decay": [0, 0.1], "warmup": 4},
        {"window": 3, "past_only": [False, True], "betas": [[0.8, 0.95]]},
    ],
)
def test_the_compiled_update_rounds_as_pytorch_does(settings, threads, monkeypatch):
    """Training is chaotic, so a stored run comes out again only if every bit does."""
    specs = describe_grid(task="SM", model="rnn", hidden_size=21, **QUICK | settings)
    monkeypatch.setattr("bgflab.training.methods.compiled._FLOATS_WORTH_WAKING", 0)
    compiled = LengthTrainer(specs, torch.device("cpu"))
    monkeypatch.setenv("BGFLAB_COMPILE", "0")
    plain = LengthTrainer(specs, torch.device("cpu"))
    assert compiled.updater._compiled
    assert not plain.updater._compiled
    tolerance = 0 if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else 1e-5
    torch.set_num_threads(threads)
    try:
        for step in range(20):
            for trainer in (compiled, plain):
                trainer.stack.gradients.normal_(generator=seeded(step))
                trainer.stack.layout.views(trainer.stack.gradients)["readout.bias"].zero_()
                trainer.updater.update(None, step)
            for name in ("gradients", "weights"):
                ours, theirs = (getattr(trainer.stack, name) for trainer in (compiled, plain))
                torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(("part", "value"), [(0, -1), (0, 99), (1, -1), (1, 2)])
def test_a_token_out_of_range_is_refused(part, value):
    model = perturbed("rnn", "PC")
    batch = stacked_batch(model.task, 1, 4, 5)
    batch[part][0, -1, -1] = value
    with pytest.raises(ValueError, match="outside its alphabet"):
        compiled_path(model).scores(batch, Runs([list(model.parameters())]))


def test_a_changed_model_takes_another_path():
    assert compiled_path(perturbed("rnn", "PC").double()) is None
    assert compiled_path(perturbed("transformer_rotary", "PC")) is None
    assert compiled_path(perturbed("transformer_none", "PC", hidden_size=24)) is None
    resized = perturbed("rnn", "PC")
    resized.cell.recurrent.bias = torch.nn.Parameter(torch.zeros(1))
    assert compiled_path(resized) is None


@pytest.fixture
def rebuilding(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(library, "_loaded", library._loaded.__wrapped__)


@pytest.mark.usefixtures("rebuilding")
def test_without_a_working_compiler_training_goes_on(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert library.kernels() is None
    monkeypatch.setenv("CXX", "c++ --no-such-option")
    with pytest.warns(RuntimeWarning, match="(?s)BGFLAB_COMPILE=0.*no-such-option"):
        assert not bgflab.train("PC", hidden_size=4, **QUICK, **ON_CPU).diverged


@pytest.mark.usefixtures("rebuilding")
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_every_vector_width_and_a_cache_that_cannot_be_written(lanes, monkeypatch, tmp_path):
    (tmp_path / "bgflab").write_text("a file where the directory should be")
    monkeypatch.setattr(library, "_FLAGS", (*library._FLAGS, "-O0", f"-DFORCED_LANES={lanes}"))
    built = library.kernels()
    monkeypatch.setattr("bgflab.models.compiled.kernels", lambda: built)
    for name in ("lstm", "stack_rnn", "tape_rnn"):
        assert_equal_to_readable([perturbed(name, "SM", hidden_size=21)], lengths=[7])
    # With 16 lanes, these take every mixture of block widths.
    for hidden_size in (80, 90, 100):
        assert_equal_to_readable([perturbed("rnn", "SM", hidden_size=hidden_size)], lengths=[3], examples=15)
    for name in ("transformer_alibi", "transformer_relative"):
        for limit in (None, 50):
            assert_equal_to_readable([perturbed(name, "SM", position_range=limit)], lengths=[18])
    for heads in (4, 8):
        narrow = perturbed("transformer_alibi", "SM", hidden_size=8 * heads, num_heads=heads)
        assert_equal_to_readable([narrow], lengths=[18])
    for name, hidden_size in (("rnn", 203), ("transformer_alibi", 80)):
        assert_equal_to_readable([mostly_silent(name, "SM", hidden_size=hidden_size)], lengths=[5])


def test_the_floor_is_not_held_back_by_a_slow_matrix_library(monkeypatch):
    monkeypatch.setattr(timing, "once", lambda action, _: 1e6 if action.func is torch.mm else 1)
    assert timing.matrix_rate(torch.device("cpu"), 0) in [200_000 * 12 * lanes for lanes in (4, 8, 16)]
