"""Synaptic intelligence: a penalty on moving the weights that mattered for earlier tasks."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim import Optimizer

from bgflab.optim._modes import outside_inference_mode
from bgflab.optim._norms import precise
from bgflab.optim._validation import require_number
from bgflab.optim._wrapper import Wrapper

State = dict[str, Tensor]


def new_state(weights: Tensor) -> State:
    anchor = weights.detach().to(precise(weights.dtype), copy=True)
    return {"anchor": anchor, "path": torch.zeros_like(anchor), "importance": torch.zeros_like(anchor)}


def penalty_gradient(state: State, weights: Tensor, strength: float, out: Tensor | None = None) -> Tensor:
    return torch.sub(weights, state["anchor"], out=out).mul_(state["importance"]).mul_(2 * strength)


def follow_path(state: State, task_gradient: Tensor, change: Tensor) -> None:
    state["path"].addcmul_(task_gradient, change, value=-1)


def consolidate(state: State, weights: Tensor, damping: float) -> None:
    distance = (weights - state["anchor"]).square_().add_(damping)
    state["importance"].addcdiv_(state["path"], distance).clamp_(min=0)
    state["path"].zero_()
    state["anchor"].copy_(weights)


class SynapticIntelligence(Wrapper):
    """Steps as `optimizer` does, on the task's loss plus c·Σ Ω (θ − θ*)². Call `end_task()` between tasks.

    During a task, w −= g·Δθ credits each weight with its share of the fall in loss, where g is the gradient
    without the penalty. `end_task()` adds w / ((θ − θ*)² + ξ) to the importance Ω, keeps Ω at or above 0, and
    moves the anchor θ* to θ. c is `strength` and ξ is `damping`. From "Continual Learning Through Synaptic
    Intelligence".

    Leave the penalty out of your loss: `step` adds its gradient, and leaves `p.grad` as it found it.

    >>> model = torch.nn.Linear(4, 1)
    >>> optimizer = SynapticIntelligence(torch.optim.Adam(model.parameters()), strength=0.15)
    >>> for target in (1.0, -1.0):
    ...     optimizer.zero_grad()
    ...     (model(torch.ones(4)) - target).square().backward()
    ...     optimizer.step()
    ...     optimizer.end_task()
    """

    prefix = "synaptic"

    def __init__(self, optimizer: Optimizer, *, strength: float = 0.15, damping: float = 1e-3) -> None:
        super().__init__(optimizer, {"strength": strength, "damping": damping})

    def _check_settings(self, settings: dict[str, Any]) -> None:
        require_number("strength", settings["strength"])
        require_number("damping", settings["damping"], ends="()")

    @outside_inference_mode()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = self._loss_of(closure)
        groups = {p: group for group in self.param_groups for p in self._with_gradients(group)}
        if groups:
            self._penalised_step(groups)
        return loss

    @torch.no_grad()
    def _penalised_step(self, groups: dict[Tensor, dict[str, Any]]) -> None:
        before = {p: (cast(Tensor, p.grad), p.to(precise(p.dtype), copy=True)) for p in groups}
        # What an optimizer maximises is minus the loss.
        signs = {p: -1 if group.get("maximize") else 1 for p, group in groups.items()}
        try:
            for parameter, group in groups.items():
                strength = signs[parameter] * self._settings(group)["strength"]
                penalty = penalty_gradient(self._state_of(parameter), parameter, strength)
                parameter.grad = (penalty + before[parameter][0]).to(parameter.dtype)
            self._step_inner()
        finally:
            for parameter, (gradient, _) in before.items():
                parameter.grad = gradient
        for parameter, (gradient, weights) in before.items():
            follow_path(self._own_state[parameter], gradient, (parameter - weights).mul_(signs[parameter]))

    @torch.no_grad()
    def end_task(self) -> None:
        """Makes the weights that helped this task important, and anchors all weights where they are."""
        for group in self.param_groups:
            for parameter in filter(self._own_state.get, group["params"]):
                consolidate(self._state_of(parameter), parameter, self._settings(group)["damping"])

    def importance(self, parameter: Tensor) -> Tensor:
        """A copy of Ω for one of the optimizer's parameters."""
        if not any(parameter is each for group in self.param_groups for each in group["params"]):
            raise ValueError("parameter is not one of this optimizer's")
        return (self._own_state.get(parameter) or new_state(parameter))["importance"].clone()

    @outside_inference_mode()
    def _state_of(self, parameter: Tensor) -> State:
        state = self._own_state.get(parameter) or new_state(parameter)
        self._own_state[parameter] = {key: value.to(parameter.device) for key, value in state.items()}
        return self._own_state[parameter]
