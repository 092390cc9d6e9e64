"""Accepts a user's own model or optimizer wherever a name is accepted."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from bgflab._checks import GivenOptions, InputError, Options
from bgflab.models.answers import Answering, Answers, Autoregressive, sequence_vocabulary
from bgflab.models.as_built import GradientHooks, gradient_hooks
from bgflab.models.registry import MODELS, Architecture
from bgflab.tasks import Task
from bgflab.training.causality import require_causal
from bgflab.training.copying import copy_of, share_weights
from bgflab.training.fingerprint import fingerprint
from bgflab.training.importing import imported, name_of
from bgflab.training.methods import METHODS, Method
from bgflab.training.methods.factories import asked_for, build_optimizers
from bgflab.training.methods.own import OwnOptimizer
from bgflab.training.own_tasks import label_of, require_fitting
from bgflab.training.randomness import as_global
from bgflab.training.spec import RunSpec

_DEFAULT_MODEL = "rnn"
_FROM_TASK = ("task", "input_size", "output_size")


def find_architecture(value: Any) -> Architecture:
    value = imported(_DEFAULT_MODEL if value is None else value)
    if not callable(value):
        return MODELS.get(value)
    own = functools.partial(Architecture, name=name_of(value), options=GivenOptions)
    if not isinstance(value, nn.Module):
        arguments = tuple(name for name in _arguments(value) if name not in _FROM_TASK)
        build = functools.partial(_constructed, value)
        return own(arguments=arguments, fingerprint=fingerprint(value), build=build)
    if hooks := gradient_hooks(value):
        build = functools.partial(_copied, value, hooks=hooks)
        return own(fingerprint=fingerprint([value, hooks]), build=build)
    return own(fingerprint=fingerprint(value), build=functools.partial(_copied, value))


def find_method(value: Any) -> Method:
    value = imported(value)
    if isinstance(value, torch.optim.Optimizer):
        name = type(value).__name__
        raise InputError(
            f"pass the class, or a function of the parameters, not a {name} that already has some"
        )
    if not callable(value):
        return METHODS.get(value)
    return Method(
        name=name_of(value),
        options=GivenOptions,
        arguments=tuple(name for name in _arguments(value)[1:] if name not in asked_for(value)),
        fingerprint=fingerprint(value),
        updater=OwnOptimizer,
        factory=value,
    )


def _arguments(factory: Callable[..., Any]) -> tuple[str, ...]:
    parameters = inspect.signature(factory).parameters.values()
    return tuple("**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters)


def _copied(
    model: nn.Module,
    task: Task,
    options: Options,
    generator: torch.Generator | None,
    answers: Answers,
    hooks: dict[str, GradientHooks] | None = None,
) -> nn.Module:
    require_fitting(model, task)
    twin = _with_hooks(copy_of(model), hooks or {})
    earlier = vars(twin).get("task")
    if isinstance(twin, Answering) and isinstance(earlier, Task) and label_of(earlier) != label_of(task):
        vars(twin)["task"] = task
    return _answering(twin, task, answers)


def _with_hooks(model: nn.Module, hooks: dict[str, GradientHooks]) -> nn.Module:
    for name, (before, after) in hooks.items():
        for hook in before:
            model.get_parameter(name).register_hook(hook)
        for hook in after:
            model.get_parameter(name).register_post_accumulate_grad_hook(hook)
    return model


def _constructed(
    factory: Callable[..., Any],
    task: Task,
    options: Options,
    generator: torch.Generator | None,
    answers: Answers,
) -> nn.Module:
    vocabulary = sequence_vocabulary(task) if answers == "autoregressive" else task.input_size
    offered = {"task": task, "input_size": vocabulary, "output_size": task.output_size}
    arguments = {name: offered[name] for name in _arguments(factory) if name in offered} | dict(options)
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise InputError(f"cannot build {name_of(factory)}: {error}") from None
    with as_global(generator or torch.Generator(), torch.device("cpu")):
        model = factory(**arguments)
    with as_global(torch.Generator(), torch.device("cpu")):
        another = factory(**arguments)
    if not isinstance(model, nn.Module):
        raise InputError(f"model {name_of(factory)} must give an nn.Module, got {type(model).__name__}")
    # Runs that shared a layer, such as a pretrained encoder, would train it for each other.
    if share_weights(model, another):
        model = _with_hooks(copy_of(model), gradient_hooks(model))
    return _answering(model, task, answers)


def _answering(model: nn.Module, task: Task, answers: Answers) -> nn.Module:
    if isinstance(model, Answering):
        if model.answers != answers:
            raise InputError(
                f"the model was built for answers={model.answers!r}, and the run has {answers!r}"
            )
    elif answers == "autoregressive":
        require_causal(model, sequence_vocabulary(task))
        return Autoregressive(model, task)
    return model


def built_optimizers(spec: RunSpec) -> list[Any]:
    """A user's optimizers on a model of their own, on the CPU."""
    return build_optimizers(spec.setup, spec.build_model())


def require_buildable(specs: Sequence[RunSpec]) -> None:
    """Builds each of a user's optimizers once, so that a sweep refuses bad settings before it starts."""
    own = {(s.architecture, s.method, s.method_options): s for s in specs if s.method.factory}
    for spec in own.values():
        built_optimizers(spec)
