"""BGF's equation, on lists of tensors. A state has a `count` of steps, and a `queue` or an `average`."""

from typing import Any

import torch
from torch import Tensor

from bgflab.optim import _window
from bgflab.optim._norms import norms


def balanced(gradients: list[Tensor], lows: list[Tensor], balance: float, in_place: bool) -> list[Tensor]:
    """g' = (1 - balance) * g + balance * (|g| / |low|) * low"""
    lows, ratios = _with_ratios(gradients, lows, balance)
    if in_place:
        torch._foreach_mul_(lows, ratios)
    else:
        lows = list(torch._foreach_mul(lows, ratios))
    torch._foreach_add_(lows, gradients, alpha=1 - balance)
    return lows


def _with_ratios(
    gradients: list[Tensor], lows: list[Tensor], balance: float
) -> tuple[list[Tensor], list[Any]]:
    """balance * |g| / |low|. Where `low` is zero, g stands in for it, which leaves g as it is."""
    sizes, usable, ratios = norms([*gradients, *lows]), [], []
    for g, low, size, low_size in zip(gradients, lows, sizes, sizes[len(lows) :], strict=False):
        is_usable = low_size > size / torch.finfo(low.dtype).max
        usable.append(low if is_usable else g.clone())
        ratios.append(balance * size / low_size if is_usable else balance + 0 * size)
    return usable, ratios


def mixed(settings: dict[str, Any], states: list[dict[str, Any]], gradients: list[Tensor]) -> list[Tensor]:
    balance, has_queue = float(settings["balance"]), settings["ema"] is None
    if has_queue:
        # Their sum will do for the mean, since only its direction counts.
        lows = _window.totals([state["queue"] for state in states], [state["count"] for state in states])
    else:
        lows = [state["average"] for state in states]
    if settings["normalize"]:
        return balanced(gradients, lows, balance, in_place=has_queue and not torch.is_grad_enabled())
    return list(torch._foreach_add(gradients, lows, alpha=balance / (settings["window"] if has_queue else 1)))


def record(settings: dict[str, Any], states: list[dict[str, Any]], gradients: list[Tensor]) -> None:
    if torch.is_grad_enabled():
        # Earlier steps' graphs still need the old history.
        for state in states:
            state.update({key: value.clone() for key, value in state.items() if key != "count"})
    if settings["ema"] is None:
        _window.push([state["queue"] for state in states], [state["count"] for state in states], gradients)
    else:
        weights = [1.0 - float(settings["ema"]) if state["count"] else 1.0 for state in states]
        torch._foreach_lerp_([state["average"] for state in states], gradients, weights)
    for state in states:
        state["count"] += 1
