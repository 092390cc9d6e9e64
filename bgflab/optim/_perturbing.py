"""SAM and LPF-SGD, which take their gradients at perturbed weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bgflab.optim._accumulation import KnownGradients, requiring_cleared
from bgflab.optim._modes import outside_inference_mode, passes_as_one, restoring, running_statistics
from bgflab.optim._norms import global_norm, precise
from bgflab.optim._validation import require_count, require_number
from bgflab.optim._wrapper import Wrapper

Closure = Callable[[], Any]


class _Perturbing(Wrapper):
    needs_closure = True
    _has_gradients = False
    _known = KnownGradients()
    _doubtful: dict[Any, Tensor] | None = None

    def __init__(self, optimizer: Optimizer, settings: dict[str, Any], model: nn.Module | None) -> None:
        super().__init__(optimizer, settings, model)
        self._known = KnownGradients(self._all_parameters())

    @outside_inference_mode()
    def compute_gradients(self, closure: Closure) -> Any:
        """The first half of `step(closure)`, for a GradScaler or for clipping. Returns the loss.

        Gradients are cleared before each call of `closure`, so any accumulation belongs inside it.
        """
        # After a step that a GradScaler skipped, the gradients are still this optimizer's own.
        added = [] if self._has_gradients else self._known.added_since(self._all_with_gradients())
        self._doubtful, self._has_gradients = {p: p.grad for p in added}, False
        loss = self._compute_gradients(closure)
        self._has_gradients = True
        return loss

    def _compute_gradients(self, closure: Closure) -> Any:
        raise NotImplementedError

    @outside_inference_mode()
    def step(self, closure: Closure | None = None) -> Any:
        """Call `closure` as often as the method needs, then step. Returns the loss."""
        loss = None if closure is None else self.compute_gradients(closure)
        if self._all_with_gradients():
            if not self._has_gradients:
                raise RuntimeError(
                    f"{type(self).__name__} computes its own gradients: call step(closure), or "
                    "compute_gradients(closure) before step()"
                )
            self._step_inner()
            self._shared["steps"] = self._shared.get("steps", 0) + 1
        self._has_gradients, self._known = False, KnownGradients(self._all_parameters())
        return loss

    @property
    def gradient_evaluations(self) -> int:
        """How often a closure has been called."""
        return self._shared.get("gradient_evaluations", 0)

    def _evaluate(self, closure: Closure) -> Any:
        doubtful, self._doubtful = self._doubtful or {}, None
        for parameter in doubtful:
            parameter.grad = None
        self.zero_grad()
        with requiring_cleared(doubtful, type(self).__name__):
            loss = self._loss_of(closure)
        self._shared["gradient_evaluations"] = self.gradient_evaluations + 1
        return loss


class SAM(_Perturbing):
    """Sharpness-aware minimisation: `optimizer` steps with the gradient at w + rho * g / |g|.

    g is the gradient at w on the same batch, and |g| is one norm over all parameters. The BGF paper uses
    rho = 0.5. Given the `model`, only the pass at w moves its BatchNorm statistics.

    >>> model = torch.nn.Linear(4, 1)
    >>> optimizer = SAM(torch.optim.Adam(model.parameters()), rho=0.05)
    >>> optimizer.step(lambda: model(torch.ones(4)).backward())
    >>> optimizer.gradient_evaluations
    2
    """

    prefix = "sam"

    def __init__(self, optimizer: Optimizer, *, rho: float = 0.05, model: nn.Module | None = None) -> None:
        super().__init__(optimizer, {"rho": rho}, model)

    def _check_settings(self, settings: dict[str, Any]) -> None:
        require_number("rho", settings["rho"])

    @torch.no_grad()
    def _compute_gradients(self, closure: Closure) -> Any:
        loss = self._evaluate(closure)
        parameters = self._all_with_gradients()
        norm = global_norm([parameter.grad for parameter in parameters])
        # An overflowed gradient stays in place, for a GradScaler to see.
        if not math.isfinite(norm) or not parameters:
            return loss
        with restoring(parameters), restoring(running_statistics(self._model)):
            for group in self.param_groups:
                if norm > 0 and (moved := self._with_gradients(group)):
                    ascent = -1 if group.get("maximize") else 1
                    directions = torch._foreach_div([p.grad.to(precise(p.dtype)) for p in moved], norm)
                    torch._foreach_add_(moved, directions, alpha=ascent * self._settings(group)["rho"])
            self._evaluate(closure)
        return loss


def noise_level(noise: Any, growth: Any, step: int, total_steps: int) -> Any:
    """From `noise` to `growth` times that, along half a cosine."""
    return noise * (1 + (growth - 1) * (1 - math.cos(math.pi * min(step / total_steps, 1))) / 2)


def unit_norms(weight: Tensor, leading: int = 0) -> Tensor:
    """The norm of each output unit's weights, or of a whole vector, after `leading` axes. Broadcasts back."""
    if weight.ndim == leading:
        return weight.abs()
    first = leading + (weight.ndim - leading > 1)
    return torch.linalg.vector_norm(weight, dim=tuple(range(first, weight.ndim)), keepdim=True)


class LPFSGD(_Perturbing):
    """Low-pass filtered SGD: `optimizer` steps with the mean gradient over noisy copies of the weights.

    The closure is called `micro_batches` times, each under fresh Gaussian noise. A weight's noise has
    standard deviation γ times the norm of its output unit's weights (of the whole tensor, for a vector).
    γ grows from `noise` to `noise_growth * noise` along half a cosine over `total_steps`. In the closure,
    `micro_batch` gives the share of the batch that belongs to the current call. Given the `model`, its
    BatchNorm statistics move once a step, by the mean over the calls.

    >>> model, x = torch.nn.Linear(4, 1), torch.ones(16, 4)
    >>> optimizer = LPFSGD(torch.optim.Adam(model.parameters()), total_steps=1000)
    >>> optimizer.step(lambda: model(optimizer.micro_batch(x)).mean().backward())
    >>> optimizer.gradient_evaluations
    8
    """

    prefix = "lpf"
    shared_settings = ("total_steps", "micro_batches", "seed")
    _part: int | None = None
    _share: float | None = None

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        total_steps: int,
        noise: float = 5e-4,
        noise_growth: float = 15.0,
        micro_batches: int = 8,
        seed: int = 0,
        model: nn.Module | None = None,
    ) -> None:
        settings = {
            "total_steps": total_steps,
            "noise": noise,
            "noise_growth": noise_growth,
            "micro_batches": micro_batches,
            "seed": seed,
        }
        super().__init__(optimizer, settings, model)

    def _check_settings(self, settings: dict[str, Any]) -> None:
        require_count("total_steps", settings["total_steps"])
        require_count("micro_batches", settings["micro_batches"])
        require_count("seed", settings["seed"], minimum=0)
        require_number("noise", settings["noise"])
        require_number("noise_growth", settings["noise_growth"])

    def micro_batch(self, batch: Tensor) -> Tensor:
        """The rows of `batch` for this call of the closure. Outside a step, all of them."""
        if self._part is None:
            return batch
        parts = self._settings(self.param_groups[0])["micro_batches"]
        # A batch smaller than `micro_batches`, such as an epoch's last, lends its rows to several calls.
        if len(batch) < parts:
            rows = batch[self._part % len(batch)][None]
            self._share = 1 / (len(batch) * len(range(self._part % len(batch), parts, len(batch))))
        else:
            rows = batch.tensor_split(parts)[self._part]
            self._share = len(rows) / len(batch)
        return rows

    @torch.no_grad()
    def _compute_gradients(self, closure: Closure) -> Any:
        shared, step = self._settings(self.param_groups[0]), self._shared.get("steps", 0)
        spreads: dict[Tensor, Tensor] = {}
        for group in self.param_groups:
            settings = self._settings(group)
            level = noise_level(settings["noise"], settings["noise_growth"], step, shared["total_steps"])
            spreads |= {
                p: level * unit_norms(p.to(precise(p.dtype))) for p in group["params"] if p.requires_grad
            }
        # Seeded by the step, so that a resumed run draws the same noise.
        seed = (shared["seed"] * 0x9E3779B97F4A7C15 + step) % 2**64
        sources = {p.device: torch.Generator(p.device).manual_seed(seed) for p in spreads}

        means: dict[Tensor, Tensor] = {}
        loss = None
        for part in passes_as_one(running_statistics(self._model), shared["micro_batches"]):
            with self._noisy(part, spreads, sources):
                part_loss = self._evaluate(closure)
            share = self._share or 1 / shared["micro_batches"]
            for parameter in self._all_with_gradients():
                means[parameter] = share * parameter.grad.to(precise(parameter.dtype)) + means.get(
                    parameter, 0
                )
            if part_loss is not None:
                loss = share * part_loss + (0 if loss is None else loss)
        for parameter, mean in means.items():
            parameter.grad = mean.to(parameter.dtype)
        return loss

    @contextmanager
    def _noisy(
        self, part: int, spreads: dict[Tensor, Tensor], sources: dict[torch.device, torch.Generator]
    ) -> Iterator[None]:
        parameters: Sequence[Tensor] = list(spreads)
        self._part, self._share = part, None
        try:
            with restoring(parameters):
                for p in parameters:
                    p.add_(
                        spreads[p]
                        * torch.randn(
                            p.shape, generator=sources[p.device], dtype=precise(p.dtype), device=p.device
                        )
                    )
                yield
        finally:
            self._part = None
