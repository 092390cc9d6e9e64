import ctypes

import own_parts
import pytest
import torch
from helpers import CPU, ON_CPU, QUICK, built_from, needs_compiler, seeded, tiny

import bgflab
from bgflab import models
from bgflab.runs.grid import describe, trainer_for
from bgflab.runs.identity import run_id

DEEP = {"hidden_size": 24, "num_layers": 2}
SUDOKU = {"task": "sudoku", "board_size": 4, "batch_size": 8, "test_examples": 4, "separate_board": True}
HAS_BF16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
PRODUCT = """
#include "rounded.h"
extern "C" void product(Vector* result, float* a, Vector* b, int64_t rows, int64_t terms, int64_t width,
                        int64_t down, int64_t along) {
  multiply_dense({{result, rows, width, width, 2}}, {a, down, along}, {b, terms, width, width, 2}, true);
}
"""


def both_precisions(device=CPU, **settings):
    """The gradients' relative difference at the first weights."""
    protocol = {} if settings["task"] == "sudoku" else QUICK | {"min_length": 6}
    exact, rounded = (
        trainer_for([describe(**protocol | settings, precision=precision)], device)
        for precision in ("float32", "bf16")
    )
    batch = exact.next_batch()
    assert torch.equal(exact.stack.score(batch), rounded.stack.score(batch))
    for trainer in (exact, rounded):
        trainer.stack.backward(batch, step=0)
    assert rounded.stack.weights.dtype == rounded.stack.gradients.dtype == torch.float32
    return (rounded.stack.gradients - exact.stack.gradients).norm() / exact.stack.gradients.norm()


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    return built_from(PRODUCT, tmp_path_factory.mktemp("product")).product


@needs_compiler
@pytest.mark.skipif(not HAS_BF16, reason="needs AVX-512 BF16")
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "terms", "vectors"), [(16, 32, 2), (17, 33, 3), (64, 256, 16), (90, 49, 6), (259, 515, 5)]
)
def test_a_rounded_product_is_the_product_of_rounded_factors(product, rows, terms, vectors, is_transposed):
    shapes = (rows, terms), (terms, 16 * vectors), (rows, 16 * vectors)
    a, b, result = (torch.randn(shape, generator=seeded(seed)) for seed, shape in enumerate(shapes))
    a = a.T.contiguous().T if is_transposed else a
    expected = result + a.bfloat16().double() @ b.bfloat16().double()
    arguments = (result.data_ptr(), a.data_ptr(), b.data_ptr(), rows, terms, vectors, *a.stride())
    product(*map(ctypes.c_int64, arguments))
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=1e-4)


@needs_compiler
@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"task": "SM", "model": name, "batch_size": 70}
            for name in ("lstm", "tape_rnn", "transformer_alibi")
        ),
        SUDOKU,
    ],
)
def test_the_kernels_round_where_the_cpu_can(settings):
    difference = both_precisions(**settings)
    assert difference < 0.1
    assert (difference > 0) == HAS_BF16


@pytest.mark.parametrize(
    ("settings", "rounds"),
    [
        *(({"task": "SM", "model": name, **tiny(name)}, "transformer" in name) for name in models.names()),
        ({"task": "SM", "model": "transformer_relative", "position_range": 64, **tiny("transformer")}, True),
        ({"task": "SM", "model": "transformer_rotary", "answers": "autoregressive"}, True),
        ({"task": "PC", "model": "deep_lstm", **DEEP}, True),
        ({"task": "composition_small", "model": "decoder", **DEEP}, True),
        ({"task": "SM", "model": "cellular_rnn", "preload": True}, True),
        ({"task": "SE", "model": "call_stack_rnn"}, True),
        ({"task": "PC", "model": own_parts.GRU}, True),
        (SUDOKU, True),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_without_the_kernels_autocast_rounds(settings, rounds, device, monkeypatch):
    monkeypatch.setenv("BGFLAB_COMPILE", "0")
    difference = both_precisions(torch.device(device), **settings)
    assert difference < 0.15
    assert (difference > 1e-5) == rounds


def test_precision_is_recorded_in_any_spelling():
    ids = [run_id(describe(task="PC", precision=each)) for each in ("bf16", "BFloat16", torch.bfloat16)]
    plain = [run_id(describe(task="PC", precision=each)) for each in ("float32", "fp32", torch.float32)]
    assert len(set(ids)) == 1
    assert set(plain) == {run_id(describe(task="PC"))} != set(ids)
    assert bgflab.train("PC", precision="bf16", **QUICK, **ON_CPU).settings["precision"] == "bf16"
    with pytest.raises(ValueError, match=r"precision.*'float32' or 'bf16'.*bf16-mixed"):
        describe(task="PC", precision="bf16-mixed")


def test_a_model_with_a_precision_of_its_own_keeps_it():
    def own(input_size, output_size, precision=1):
        return own_parts.GRU(input_size, output_size)

    spec = describe(task="PC", model=own, precision=5)
    assert (spec.model_settings["precision"], spec.protocol.precision) == (5, "float32")
    with pytest.raises(ValueError, match="precision and model_precision both"):
        describe(task="PC", model=own, model_precision=5, precision="bf16")
