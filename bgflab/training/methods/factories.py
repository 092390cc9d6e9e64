"""Calls a user's function or class that makes a `torch.optim` optimizer, or several."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from bgflab._checks import InputError
from bgflab.models.answers import Autoregressive
from bgflab.optim import LPFSGD, SWAD, SynapticIntelligence
from bgflab.optim._wrapper import Wrapper
from bgflab.training.fingerprint import reached_from
from bgflab.training.methods.base import Setup
from bgflab.training.randomness import Stream, as_global, generator

_OFFERED = ("model", "named_parameters", "named_params")


def asked_for(factory: Callable[..., Any]) -> list[str]:
    """The arguments that are filled in: the first, and any other offered one that has no default."""
    parameters = list(inspect.signature(factory).parameters.values())
    others = (each for each in parameters[1:] if each.name in _OFFERED and each.default is each.empty)
    return [each.name for each in (*parameters[:1], *others)]


def asks_for_model(setup: Setup) -> bool:
    """Such an optimizer may hook into the model's passes, so they have to be the module's own."""
    return setup.factory is not None and "model" in asked_for(setup.factory)


def require_arguments(setup: Setup) -> None:
    factory: Any = setup.factory
    try:
        inspect.signature(factory).bind([], **dict.fromkeys(asked_for(factory)[1:]), **dict(setup.options))
    except TypeError as error:
        raise InputError(f"cannot build {setup.name} from a list of parameters: {error}") from None


def build_optimizers(setup: Setup, model: nn.Module) -> list[Any]:
    factory: Any = setup.factory
    model = model.network if isinstance(model, Autoregressive) else model
    named = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
    if not named:
        raise InputError(f"{type(model).__name__} needs trainable parameters")
    offered: dict[str, Any] = dict(zip(_OFFERED, (model, list(named), list(named)), strict=True))
    first, *others = asked_for(factory)
    try:
        with as_global(generator(setup.protocol.seed, Stream.METHOD), named[0][1].device):
            built = factory(
                offered.get(first, [each for _, each in named]),
                **{name: offered[name] for name in others},
                **dict(setup.options),
            )
    except (ValueError, TypeError) as error:
        given = ", ".join(f"{name}={value!r}" for name, value in setup.options)
        hint = ". Pass a function of named_parameters that returns Muon and AdamW" * ("Muon" in str(error))
        raise InputError(f"cannot build {setup.name}({given}): {error}{hint}") from error
    optimizers = list(built) if isinstance(built, list | tuple) and built else [built]
    for each in optimizers:
        _require_steppable(setup, each)
    held = [{id(p) for group in each.param_groups for p in group["params"]} for each in optimizers]
    if set().union(*held) - set(map(id, model.parameters())):
        _require_linked(setup, optimizers, named)
    for name, parameter in named:
        if (owners := sum(id(parameter) in each for each in held)) > 1:
            raise InputError(f"{setup.name} gives {name} to more than one optimizer")
        if not owners and offered.keys() & {first, *others}:
            raise InputError(f"{setup.name} gives {name} to no optimizer; to freeze it, give it an lr of 0")
    return optimizers


def _require_linked(setup: Setup, optimizers: list[Any], named: list[tuple[str, nn.Parameter]]) -> None:
    """Other tensors may be an optimizer's master copies, but then it still refers to the model's."""
    reached = reached_from(list(map(vars, optimizers)))
    for name, parameter in named:
        if id(parameter) not in reached:
            raise InputError(
                f"{setup.name} holds another model's parameters, and not this one's {name}. A run trains its "
                "own copy of the model; to get that, call the function's first argument model"
            )


def _require_steppable(setup: Setup, optimizer: Any) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer):
        found = type(optimizer).__name__
        hint = "; for a scheduler, pass schedule=" * isinstance(
            optimizer, torch.optim.lr_scheduler.LRScheduler
        )
        raise InputError(f"optimizer {setup.name} must give a torch.optim.Optimizer, got {found}{hint}")
    if isinstance(optimizer, SWAD | LPFSGD):
        raise InputError("SWAD and LPF-SGD need the loop's help; ask for them by name: 'swad' or 'lpf_sgd'")
    if setup.protocol.changes_rate and any(group.get("lr") is None for group in optimizer.param_groups):
        raise InputError(
            f"schedule and warmup need a rate to change, and {setup.name} has no lr in its groups"
        )
    while isinstance(optimizer, Wrapper):
        if isinstance(optimizer, SynapticIntelligence):
            raise InputError(
                "SynapticIntelligence needs to know where tasks end; for sudoku, set synaptic_strength"
            )
        optimizer = optimizer.inner
