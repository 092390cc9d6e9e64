import pytest
import torch
from helpers import seeded, tiny

from bgflab import models, tasks
from bgflab.models.fast import transformer
from bgflab.models.fast.dense import STEPS_PER_PRODUCT
from bgflab.models.registry import fast_path

TRANSFORMERS = [name for name in models.names() if name.startswith("transformer")]


def perturbed_models(name, task, runs, **settings):
    built = [models.build(name, task, generator=seeded(run), **tiny(name) | settings) for run in range(runs)]
    generator = seeded()
    with torch.no_grad():
        for model in built:
            for parameter in model.parameters():
                parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return [model.double().eval() for model in built]


def stacked_weights(built):
    return {
        key: torch.stack([model.get_parameter(key).detach() for model in built]).requires_grad_()
        for key, _ in built[0].named_parameters()
    }


def assert_equal_to_readable(built, lengths, batch=5, few_kernels=False):
    fast, weights = fast_path(built[0]), stacked_weights(built)
    fast.few_kernels = few_kernels
    for length in lengths:
        inputs = built[0].task.sample(batch * len(built), length, seeded()).inputs.unflatten(0, (-1, batch))
        expected = torch.stack([model(rows) for model, rows in zip(built, inputs, strict=True)])
        direction = torch.randn(expected.shape, generator=seeded(), dtype=torch.float64)
        for model in built:
            model.zero_grad()
        expected.backward(direction)

        logits = fast.logits(weights, inputs)
        torch.testing.assert_close(logits, expected)
        for key, gradient in zip(
            weights, torch.autograd.grad(logits, [*weights.values()], direction), strict=True
        ):
            torch.testing.assert_close(
                gradient, torch.stack([model.get_parameter(key).grad for model in built])
            )
        with torch.no_grad():
            torch.testing.assert_close(fast.logits(weights, inputs), expected)


@pytest.mark.parametrize("name", models.names())
@pytest.mark.parametrize("task", ["MAB", "SM"])
@pytest.mark.parametrize(("runs", "computation_steps"), [(1, 0), (3, 1)])
def test_outputs_and_gradients_equal_the_readable_model(name, task, runs, computation_steps):
    built = perturbed_models(name, task, runs, computation_steps=computation_steps)
    assert_equal_to_readable(built, lengths=[9, 1, 2, 14, 3])


@pytest.mark.parametrize("name", ["rnn", "lstm", "stack_rnn", "tape_rnn"])
@pytest.mark.parametrize("runs", [1, 3])
def test_gradients_that_wait_for_one_product_as_on_a_gpu(name, runs):
    """Reverse String has twice as many steps as its length, so these fill no product, one, and over two."""
    lengths = [1, STEPS_PER_PRODUCT // 2, STEPS_PER_PRODUCT + 1]
    assert_equal_to_readable(perturbed_models(name, "RS", runs), lengths, few_kernels=True)


@pytest.mark.parametrize("name", ["stack_rnn", "tape_rnn"])
@pytest.mark.parametrize(("cells", "grow"), [(1, False), (2, False), (4, False), (5, False), (3, True)])
def test_overflow_and_wrap_around(name, cells, grow):
    built = perturbed_models(name, "RS", 2, memory_size=cells, cell_size=3, grow_memory=grow)
    assert_equal_to_readable(built, lengths=[8, 3, 11])


@pytest.mark.parametrize("name", ["stack_rnn", "tape_rnn"])
@pytest.mark.parametrize("runs", [1, 3])
def test_one_example_with_cells_of_one_number(name, runs):
    """Axes of size 1 have no telling stride, and these paths write through views."""
    assert_equal_to_readable(perturbed_models(name, "RS", runs, cell_size=1), lengths=[1, 6], batch=1)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_attention_in_blocks_of_queries(name, monkeypatch):
    monkeypatch.setattr(transformer, "_QUERY_BLOCK", 4)
    assert_equal_to_readable(perturbed_models(name, "RS", 2), lengths=[7])


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_dropout_falls_where_the_readable_model_has_it(name):
    (model,) = perturbed_models(name, "RS", 1, dropout=0.25)
    fast, inputs = fast_path(model), tasks.get("RS").sample(64, 6, seeded()).inputs
    noise = fast.draw_noise([seeded()], inputs[None])
    values = torch.cat([mask.flatten() for mask in fast.masks(*noise, inputs[None])])
    assert (values == 0).double().mean() == pytest.approx(0.25, abs=0.01)
    assert values.unique().tolist() == [0, 1 / 0.75]

    masks = iter(fast.masks(*noise, inputs[None]))

    def apply_next_mask(module, arguments, output):
        mask = next(masks).view(64, -1, 16)
        return torch.cat([output[:, : -mask.shape[1]], output[:, -mask.shape[1] :] * mask], dim=1)

    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.register_forward_hook(apply_next_mask)
    torch.testing.assert_close(fast.logits(stacked_weights([model]), inputs[None], noise)[0], model(inputs))
    assert next(masks, None) is None


POSITIONED = [name for name in TRANSFORMERS if name != "transformer_none"]


@pytest.mark.parametrize("name", POSITIONED)
def test_randomized_positions_in_evaluation(name, monkeypatch):
    monkeypatch.setattr(transformer, "_QUERY_BLOCK", 8)
    assert_equal_to_readable(perturbed_models(name, "RS", 2, position_range=50), lengths=[7, 1])


@pytest.mark.parametrize("name", POSITIONED)
def test_each_run_trains_on_its_own_positions(name):
    built = [model.train() for model in perturbed_models(name, "RS", 2, position_range=50, dropout=0)]
    fast, inputs = fast_path(built[0]), tasks.get("RS").sample(6, 5, seeded()).inputs.view(2, 3, 5)
    noise = fast.draw_noise([seeded(0), seeded(1)], inputs)
    assert noise[0].diff().min() > 0
    assert noise[0][0].tolist() != noise[0][1].tolist()
    for run, logits in enumerate(fast.logits(stacked_weights(built), inputs, noise)):
        torch.manual_seed(run)
        torch.testing.assert_close(logits, built[run](inputs[run]))
        assert not torch.allclose(logits, built[run](inputs[run]))


@pytest.mark.parametrize("name", POSITIONED)
def test_a_range_with_no_room_to_spare_gives_plain_positions(name):
    inputs = tasks.get("RS").sample(4, 5, seeded()).inputs
    plain, full, wider = (
        perturbed_models(name, "RS", 1, position_range=size)[0](inputs) for size in (None, 10, 40)
    )
    torch.testing.assert_close(full, plain)
    assert not torch.allclose(wider, plain)
