"""Notices gradients that were accumulated outside a closure, which SAM and LPF-SGD cannot take again."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


class KnownGradients:
    """The gradients that parameters had at one moment."""

    def __init__(self, parameters: Iterable[Any] = ()) -> None:
        self._known: dict[Any, Any] = {
            p: (weakref.ref(p.grad), p.grad._version) for p in parameters if p.grad is not None
        }

    def added_since(self, parameters: Iterable[Any]) -> list[Any]:
        def is_known(parameter: Any) -> bool:
            gradient, version = self._known.get(parameter, (lambda: None, None))
            return gradient() is parameter.grad and version == parameter.grad._version

        return [p for p in parameters if p.grad is not None and not is_known(p) and p.grad.any()]


@contextmanager
def requiring_cleared(gradients: dict[Any, torch.Tensor], owner: str) -> Iterator[None]:
    """Around a closure that must show, by clearing them, that these gradients are not meant to count.

    It finds a NaN in the first place of each, which only clearing removes.
    """
    for parameter, gradient in gradients.items():
        parameter.grad = torch.zeros_like(gradient)
        parameter.grad[(0,) * gradient.ndim] = torch.nan
    yield
    found = [parameter.grad for parameter in gradients]
    # An overflow would leave more than that one NaN.
    if found and all(
        g is not None and g.flatten()[0].isnan() and g.flatten()[1:].isfinite().all() for g in found
    ):
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        raise RuntimeError(
            f"{owner} takes each gradient again at other weights, so it cannot use those accumulated before "
            "step(). Accumulate inside the closure, not with a trainer's accumulate_grad_batches; or, if "
            "they are left-overs, call zero_grad() first."
        )
