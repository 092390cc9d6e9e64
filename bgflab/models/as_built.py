"""Tells whether a user has changed a model's layers since it was built. Fast paths would miss that."""

from collections.abc import Callable
from typing import Any

from torch import nn

OUTLINE = "_bgflab_outline"
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")

GradientHooks = tuple[list[Callable[..., Any]], list[Callable[..., Any]]]
"""Those of `register_hook`, and those of `register_post_accumulate_grad_hook`."""


def outlined(build: Callable[..., nn.Module], *arguments: Any) -> nn.Module:
    model = build(*arguments)
    vars(model)[OUTLINE] = _outline(model)
    return model


def is_unchanged(model: nn.Module) -> bool:
    is_hooked = any(vars(part)[kind] for part in model.modules() for kind in MODULE_HOOKS)
    return not is_hooked and not gradient_hooks(model) and vars(model).get(OUTLINE) == _outline(model)


def gradient_hooks(model: nn.Module) -> dict[str, GradientHooks]:
    """By parameter. A copy or a pickle of the model loses them."""
    found = {}
    for name, parameter in model.named_parameters():
        before, after = parameter._backward_hooks or {}, parameter._post_accumulate_grad_hooks or {}
        if before or after:
            found[name] = list(before.values()), list(after.values())
    return found


def remove_hooks(model: nn.Module) -> None:
    for part in model.modules():
        for kind in MODULE_HOOKS:
            vars(part)[kind].clear()
    for parameter in model.parameters():
        for hooks in filter(None, (parameter._backward_hooks, parameter._post_accumulate_grad_hooks)):
            hooks.clear()


def _outline(model: nn.Module) -> str:
    """A tied weight is listed only once, so it shows too."""
    parts = model.named_modules(remove_duplicate=False)
    layers = [(name, type(part), type(part).forward.__module__, _settings(part)) for name, part in parts]
    return repr([layers, [(name, each.shape) for name, each in model.named_parameters()]])


def _settings(part: nn.Module) -> dict[str, Any]:
    return {
        name: each for name, each in vars(part).items() if name[0] != "_" and name not in ("training", "task")
    }
