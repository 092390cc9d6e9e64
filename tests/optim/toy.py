"""A small regression problem, and the table of optimizers that the shared tests run over."""

import torch
from torch import nn

from bgflab import optim


def adam(params, **settings):
    return torch.optim.Adam(params, lr=0.01, **settings)


FILTERS = {
    "bgf": lambda p: optim.BGF(p, lr=0.01, window=4),
    "ema": lambda p: optim.BGF(p, lr=0.01, window=4, ema=0.8),
    "add": lambda p: optim.BGF(p, lr=0.01, window=4, normalize=False, balance=2),
    "past only, clipped": lambda p: optim.BGF(p, lr=0.01, window=5, past_only=True, max_grad_norm=0.5),
    "fused": lambda p: optim.BGF(p, lr=0.01, window=4, fused=True),
    "around sgd": lambda p: optim.BGFWrapper(torch.optim.SGD(p, lr=0.01, momentum=0.9), window=4),
}
PERTURBING = {
    "sam": lambda p: optim.SAM(adam(p)),
    "sam around bgf": lambda p: optim.SAM(optim.BGF(p, lr=0.01, window=4)),
    "lpf": lambda p: optim.LPFSGD(adam(p), total_steps=12, micro_batches=2, noise=0.01),
}
ALL = (
    FILTERS
    | PERTURBING
    | {
        "swad": lambda p: optim.SWAD(adam(p), start_patience=2, end_patience=2),
        "synaptic": lambda p: optim.SynapticIntelligence(adam(p), strength=2),
        "synaptic around bgf": lambda p: optim.SynapticIntelligence(
            optim.BGF(p, lr=0.01, window=4), strength=2
        ),
    }
)


def network(dtype=torch.float32):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)).to(dtype)


def inputs(step):
    return torch.randn(8, 3, generator=torch.Generator().manual_seed(step))


def loss_on(model, x):
    x = x.to(next(model.parameters()).dtype)
    return (model(x) - x.sum(1, keepdim=True)).square().mean()


def closure_for(model, optimizer, step, set_to_none=True):
    def closure():
        optimizer.zero_grad(set_to_none=set_to_none)
        loss = loss_on(model, inputs(step))
        loss.backward()
        return loss

    return closure


def after_step(optimizer, step):
    if isinstance(optimizer, optim.SWAD) and step % 2:
        optimizer.observe(1 / step)
    if isinstance(optimizer, optim.SynapticIntelligence) and step % 3 == 2:
        optimizer.end_task()


def run(model, optimizer, steps, set_to_none=True):
    for step in steps:
        optimizer.step(closure_for(model, optimizer, step, set_to_none))
        after_step(optimizer, step)
    return weights(model, optimizer)


def weights(model, optimizer=None):
    """With SWAD, its average too."""
    found = [parameter.detach().clone() for parameter in model.parameters()]
    if isinstance(optimizer, optim.SWAD):
        with optimizer.averaged():
            found += weights(model)
    return found


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)
