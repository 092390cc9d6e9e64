"""Adam on a stack, each run behind its own gradient filter or none: filter, clip, step."""

import itertools
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, field_serializer, field_validator, model_validator
from torch import Tensor

from bgflab._checks import Options
from bgflab.models.compiled.library import kernels
from bgflab.tasks import Batch
from bgflab.training._graphs import Graphed
from bgflab.training.methods.base import Setup, Updater
from bgflab.training.methods.compiled import AdamStep, CompiledAdam
from bgflab.training.methods.filters import FilterKind, StackedFilter
from bgflab.training.stack import Stack

SECOND_MOMENT_DECAY, EPSILON = 0.999, 1e-8


class AdamOptions(Options):
    lr: float = Field(default=5e-4, gt=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    betas: tuple[float, float] | None = None
    """The first sets `momentum`."""
    weight_decay: float = Field(default=0.0, ge=0)

    @field_validator("betas", mode="before")
    @classmethod
    def _require_a_pair(cls, value: Any) -> Any:
        if isinstance(value, Real) or (isinstance(value, list | tuple) and len(value) != 2):
            raise ValueError("should be a pair such as (0.9, 0.98), or in a sweep file [[0.9, 0.98]]")
        return value

    @model_validator(mode="after")
    def _take_momentum_from_betas(self) -> Self:
        if self.betas:
            if not all(0 <= each < 1 for each in self.betas):
                raise ValueError(f"betas must be from 0 to below 1, got {self.betas}")
            if "momentum" in self.model_fields_set and self.momentum != self.betas[0]:
                raise ValueError("momentum is the first of betas, and the two differ; give only one")
            vars(self)["momentum"] = self.betas[0]
        return self

    @field_serializer("betas")
    def _as_in_an_id(self, betas: Any) -> Any:
        return None if self.second_beta == SECOND_MOMENT_DECAY else betas

    @property
    def second_beta(self) -> float:
        return self.betas[1] if self.betas else SECOND_MOMENT_DECAY

    def filter_kind(self) -> FilterKind | None:
        return None


class AdamWOptions(AdamOptions):
    weight_decay: float = Field(default=1e-4, ge=0)


class BGFOptions(AdamOptions):
    normalize: ClassVar[bool] = True
    balance: float = Field(default=0.2, ge=0, le=1)
    window: int = Field(default=100, ge=1)
    ema: float | None = Field(default=None, ge=0, lt=1)
    past_only: bool = False

    def filter_kind(self) -> FilterKind:
        return FilterKind(self.window, self.ema, self.normalize, self.past_only)


class EMAOptions(BGFOptions):
    ema: float = Field(default=0.98, ge=0, lt=1)


class AddOptions(BGFOptions):
    normalize: ClassVar[bool] = False
    balance: float = Field(default=1.0, ge=0)


class StackedAdam(Updater):
    def __init__(self, stack: Stack, setups: Sequence[Setup]) -> None:
        super().__init__(stack, setups)
        self.lr = self.column([each.lr for each in self.options], torch.float64)
        self._momentum = self.column([each.momentum for each in self.options], torch.float64)
        self._gradient_share = (1 - self._momentum).to(stack.weights.dtype)
        decay = [each.weight_decay for each in self.options]
        self._weight_decay = self.column(decay, torch.float64) if any(decay) else None
        self._mean, self._square = torch.zeros_like(stack.weights), torch.zeros_like(stack.weights)
        state = [stack.weights, stack.gradients, self._mean, self._square]
        library = kernels() if stack.uses_kernels else None
        self._compiled = CompiledAdam(library, state) if library else None
        self._update = None if library else torch.zeros_like(stack.weights)

        self._filters: list[StackedFilter] = []
        self._tensors_of = [[self._mean[run], self._square[run]] for run in range(len(setups))]
        for kind, neighbours in itertools.groupby(
            range(len(setups)), lambda i: self.options[i].filter_kind()
        ):
            rows = list(neighbours)
            if kind is not None:
                balance = self.column([self.options[row].balance for row in rows])
                gradients = stack.gradients[rows[0] : rows[-1] + 1]
                self._filters.append(StackedFilter(kind, gradients, balance, stack.layout, library))
                for row, history in zip(rows, self._filters[-1].history.unbind(1), strict=True):
                    self._tensors_of[row].append(history)

        self._clock, self._factor = self.lr.new_zeros((), dtype=torch.int64), self.lr.new_zeros(())
        histories = [each.history for each in self._filters]
        self._graphed = Graphed(self._step, state + histories) if stack.uses_graphs else None

    @classmethod
    def stack_key(cls, options: Any) -> Hashable:
        return cls, options.second_beta

    @classmethod
    def weight_copies(cls, options: Any) -> int:
        kind = options.filter_kind()
        return super().weight_copies(options) + (kind.window if kind and kind.ema is None else 1)

    def update(self, batch: Batch, step: int) -> None:
        factor = self.protocol.rate_factor(step)
        if self._graphed and all(step >= each.kind.window for each in self._filters):
            self._graphed(self._clock.fill_(step), self._factor.fill_(factor))
        else:
            self._step(step, factor)

    def _step(self, steps_taken: int | Tensor, factor: float | Tensor) -> Tensor:
        """With tensors, it can be captured. Returns the rates."""
        for each in self._filters:
            each.apply(steps_taken)
        lr = self.lr * factor
        if self._compiled:
            self._compiled.clip_and_step(self._plans(int(steps_taken) + 1, lr))
        else:
            self.clip_gradients()
            self._adam(steps_taken.double() + 1 if isinstance(steps_taken, Tensor) else steps_taken + 1, lr)
        return lr

    def _plans(self, step: int, lr: Tensor) -> list[AdamStep]:
        beta = self.options[0].second_beta
        correction = (1 - beta**step) ** 0.5
        return [
            AdamStep(
                norm_limit=setup.protocol.max_grad_norm or 0,
                decay=1 - rate * options.weight_decay,
                gradient_share=1 - options.momentum,
                beta=beta,
                square_share=1 - beta,
                epsilon=EPSILON * correction,
                correction=correction,
                rate=rate / (1 - options.momentum**step),
            )
            for setup, options, (rate,) in zip(self.setups, self.options, lr.tolist(), strict=True)
        ]

    def _adam(self, step: int | Tensor, lr: Tensor) -> None:
        weights, gradients, beta = self.stack.weights, self.stack.gradients, self.options[0].second_beta
        if self._weight_decay is not None:
            weights.mul_((1 - lr * self._weight_decay).to(weights.dtype))
        self._mean.lerp_(gradients, self._gradient_share)
        self._square.mul_(beta).addcmul_(gradients, gradients, value=1 - beta)
        correction = (1 - beta**step) ** 0.5
        # On a CPU, torch's rsqrt and reciprocal together are several times faster than its sqrt.
        root = torch.rsqrt(self._square, out=self._update).reciprocal_()
        update = torch.div(self._mean, root.add_(EPSILON * correction), out=self._update)
        rate = lr / (1 - self._momentum**step)
        if isinstance(correction, Tensor):
            rate, correction = rate * correction, 1
        weights.addcmul_(update, rate.to(weights.dtype), value=-correction)

    def state_dict(self) -> dict[str, Any]:
        return {
            "mean": self._mean,
            "square": self._square,
            "filters": [each.history for each in self._filters],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
        for each, history in zip(self._filters, state["filters"], strict=True):
            each.history.copy_(history)

    def state_of(self, run: int) -> dict[str, Any]:
        return {"tensors": self._tensors_of[run]}

    def load_state_of(self, run: int, state: dict[str, Any]) -> None:
        for own, saved in zip(self._tensors_of[run], state["tensors"], strict=True):
            own.copy_(saved)
