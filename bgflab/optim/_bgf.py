"""BGF: balancing gradient frequencies."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from bgflab.optim import _filter
from bgflab.optim._modes import outside_inference_mode
from bgflab.optim._norms import global_norm, precise
from bgflab.optim._validation import free_bytes, require_count, require_flag, require_number
from bgflab.optim._wrapper import Wrapper

# Elements. A piece this large stays in a CPU's cache, and its temporaries need no fresh pages.
_CPU_PIECE = 2**18


class _Part(NamedTuple):
    """Parameters of one group that have gradients."""

    group: dict[str, Any]
    settings: dict[str, Any]
    parameters: list[Any]


class BGFWrapper(Wrapper):
    """BGF's gradient filter in front of any optimizer.

    For each parameter tensor, the gradient g is mixed with `low`, a slow average of the raw gradients that
    is rescaled to g's norm::

        g' = (1 - balance) * g + balance * (|g| / |low|) * low

    g' is then clipped, if asked, and handed to `optimizer`. `p.grad` is left as it was. The first `window`
    steps use g unchanged, and so does any step on which `low` is zero.

    Args:
        optimizer: any `torch.optim.Optimizer` that steps without a closure.
        balance: the paper's β, from 0 (the bare optimizer) to 1.
        window: the paper's λ. `low` is the mean of the last `window` gradients, the current one included.
        ema: if set, `low = ema * low + (1 - ema) * g`, which takes one copy of the weights, not `window`.
        normalize: if False, g' = g + balance * low, the paper's ADD (Grokfast). `balance` may then exceed 1.
        past_only: leave the current gradient out of `low`, as the paper's text (but not its code) does.
        max_grad_norm: clip the global norm of g' to this.

    Each setting can also be given per parameter group.

    >>> model = torch.nn.Linear(4, 1)
    >>> optimizer = BGFWrapper(torch.optim.SGD(model.parameters(), lr=0.1), ema=0.98)
    >>> model(torch.ones(4)).backward()
    >>> optimizer.step()
    """

    prefix = "bgf"

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        balance: float = 0.2,
        window: int = 100,
        ema: float | None = None,
        normalize: bool = True,
        past_only: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        settings = {
            "balance": balance,
            "window": window,
            "ema": ema,
            "normalize": normalize,
            "past_only": past_only,
            "max_grad_norm": max_grad_norm,
        }
        super().__init__(optimizer, settings)

    def _check_settings(self, settings: dict[str, Any]) -> None:
        require_flag("normalize", settings["normalize"])
        require_flag("past_only", settings["past_only"])
        require_count("window", settings["window"])
        if settings["normalize"]:
            require_number("balance", settings["balance"], high=1, ends="[]")
        else:
            require_number("balance", settings["balance"])
        if settings["ema"] is not None:
            require_number("ema", settings["ema"], high=1)
        if settings["max_grad_norm"] is not None:
            require_number("max_grad_norm", settings["max_grad_norm"], ends="(]")

    @outside_inference_mode()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run `closure`, if given, then filter, clip and step. Returns the closure's loss."""
        loss = self._loss_of(closure)
        parts = [
            _Part(group, self._settings(group), self._with_gradients(group)) for group in self.param_groups
        ]
        parts = [part for part in parts if part.parameters]
        if any(part.parameters[0].is_cuda for part in parts) and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("BGF's step cannot be captured in a CUDA graph; take it outside the graph")
        self._allocate(parts)
        with torch.set_grad_enabled(self.defaults.get("differentiable", False)):
            self._update(parts)
        return loss

    def _update(self, parts: list[_Part]) -> None:
        gradients = _clipped(parts, list(map(self._filtered, parts)))
        with _in_place_of_grad([p for part in parts for p in part.parameters], itertools.chain(*gradients)):
            self._step_inner()

    def _allocate(self, parts: list[_Part]) -> None:
        """Start a history for each parameter that has none, or none of the kind its settings ask for."""
        missing: dict[Tensor, tuple[str, tuple[int, ...]]] = {}
        needed: Counter[torch.device] = Counter()
        for _, settings, parameters in parts:
            kind, copies = ("queue", (settings["window"],)) if settings["ema"] is None else ("average", ())
            for parameter in parameters:
                state, shape = self._own_state.get(parameter, {}), (*copies, *parameter.shape)
                if kind in state and state[kind].shape == shape:
                    state[kind] = state[kind].to(parameter.device, precise(parameter.dtype))
                    continue
                missing[parameter] = kind, shape
                if copies:
                    needed[parameter.device] += math.prod(shape) * precise(parameter.dtype).itemsize
        for device, size in needed.items():
            if size > (free := free_bytes(device)):
                raise MemoryError(
                    f"BGF's gradient queue needs {size / 1e9:,.1f} GB on {device}, where "
                    f"{free / 1e9:,.1f} GB are free. Pass ema=0.98, which keeps one copy of the weights, "
                    "or a smaller window."
                )
        for parameter, (kind, shape) in missing.items():
            history = torch.zeros(shape, dtype=precise(parameter.dtype), device=parameter.device)
            self._own_state[parameter] = {"count": 0, kind: history}

    def _filtered(self, part: _Part) -> list[Tensor]:
        _, settings, parameters = part
        gradients = [parameter.grad.to(precise(parameter.dtype)) for parameter in parameters]
        states = [self._own_state[parameter] for parameter in parameters]
        warm = [i for i, state in enumerate(states) if state["count"] >= settings["window"]]
        if not settings["past_only"]:
            _filter.record(settings, states, gradients)
        mixed = list(gradients)
        if warm and settings["balance"] != 0:
            results = _filter.mixed(settings, [states[i] for i in warm], [gradients[i] for i in warm])
            for i, result in zip(warm, results, strict=True):
                mixed[i] = result
        if settings["past_only"]:
            _filter.record(settings, states, gradients)
        return mixed


def _clipped(parts: list[_Part], gradients: list[list[Tensor]]) -> list[list[Tensor]]:
    """One norm is taken over all the groups that set a limit."""
    limits = [part.settings["max_grad_norm"] for part in parts]
    norm = global_norm([g for limit, group in zip(limits, gradients, strict=True) if limit for g in group])
    return [
        list(torch._foreach_mul(group, limit / norm)) if limit and norm > limit else group
        for limit, group in zip(limits, gradients, strict=True)
    ]


@contextmanager
def _in_place_of_grad(parameters: list[Any], gradients: Iterable[Tensor]) -> Iterator[None]:
    originals = [parameter.grad for parameter in parameters]
    try:
        for parameter, original, gradient in zip(parameters, originals, gradients, strict=True):
            # Fused optimizers need the gradient's type and strides to be the parameter's.
            is_alike = gradient.dtype == original.dtype and gradient.stride() == original.stride()
            parameter.grad = gradient if is_alike else torch.empty_like(original).copy_(gradient)
        yield
    finally:
        for parameter, original in zip(parameters, originals, strict=True):
            parameter.grad = original


class BGF(BGFWrapper):
    """Adam behind BGF's gradient filter, from "Balancing Gradient Frequencies Facilitates Inductive Inference
    in Algorithmic Reasoning".

    It takes `torch.optim.Adam`'s arguments and `BGFWrapper`'s, where the equation is given. Weight decay is
    decoupled, as in AdamW, unless `decoupled_weight_decay=False`.

    >>> model = torch.nn.Linear(4, 1)
    >>> optimizer = BGF(model.parameters(), lr=5e-4, balance=0.2, window=100)
    >>> model(torch.ones(4)).backward()
    >>> optimizer.step()
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        balance: float = 0.2,
        window: int = 100,
        ema: float | None = None,
        normalize: bool = True,
        past_only: bool = False,
        max_grad_norm: float | None = None,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = True,
    ) -> None:
        _check_adam({"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        adam = torch.optim.Adam(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )
        super().__init__(
            adam,
            balance=balance,
            window=window,
            ema=ema,
            normalize=normalize,
            past_only=past_only,
            max_grad_norm=max_grad_norm,
        )

    def _update(self, parts: list[_Part]) -> None:
        """Adam treats each tensor alone, so on a CPU the step is taken a few tensors at a time."""
        pieces = [piece for part in parts for piece in _pieces(part)]
        gradients: Iterable[list[Tensor]] = map(self._filtered, pieces)
        if any(part.settings["max_grad_norm"] for part in parts):
            gradients = _clipped(pieces, list(gradients))
        groups = self.param_groups
        try:
            for piece, used in zip(pieces, gradients, strict=True):
                self.param_groups = [piece.group | {"params": piece.parameters}]
                with _in_place_of_grad(piece.parameters, used):
                    self._step_inner()
        finally:
            self.param_groups = groups

    def _check_group(self, group: dict[str, Any], first: dict[str, Any]) -> None:
        _check_adam(group)
        super()._check_group(group, first)


def _pieces(part: _Part) -> Iterator[_Part]:
    start = size = 0
    for end, parameter in enumerate(part.parameters, start=1):
        size += parameter.numel()
        if end == len(part.parameters) or (parameter.is_cpu and size >= _CPU_PIECE):
            yield part._replace(parameters=part.parameters[start:end])
            start, size = end, 0


def _check_adam(settings: dict[str, Any]) -> None:
    for name in ("lr", "eps", "weight_decay"):
        require_number(name, settings[name])
    betas = settings["betas"]
    if not hasattr(betas, "__len__") or len(betas) != 2:
        raise ValueError(f"betas must be a pair of numbers, got {betas!r}")
    for index, beta in enumerate(betas):
        require_number(f"betas[{index}]", beta, high=1)
