"""A user's own `torch.optim` optimizers, on a stack of one."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from bgflab._checks import InputError
from bgflab.optim import SAM, BGFWrapper
from bgflab.optim._modes import restoring
from bgflab.tasks import Batch
from bgflab.training.methods.base import Setup, Updater
from bgflab.training.methods.factories import build_optimizers, require_arguments
from bgflab.training.randomness import Stream, as_global, generator
from bgflab.training.stack import Stack


def _closure_parameter(optimizer: torch.optim.Optimizer) -> inspect.Parameter | None:
    """None if `step` takes no closure, or is known not to need one: a closure has to wait for the device."""
    # The class's, since a scheduler replaces the instance's `step` with one of another signature.
    step = type(optimizer).step
    is_known = step.__module__.startswith(("torch.optim.", "bgflab.optim."))
    if is_known and not isinstance(optimizer, torch.optim.LBFGS | SAM):
        return None
    _, *parameters = inspect.signature(step).parameters.values()
    fitting = (p for p in parameters if p.name == "closure" or p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD))
    return next(fitting, None)


def _groups_within(optimizers: Iterable[torch.optim.Optimizer]) -> dict[int, dict[str, Any]]:
    """With those of the optimizers that they hold, which a wrapper may not share."""
    groups: dict[int, dict[str, Any]] = {}
    waiting, seen = list(optimizers), set()
    while waiting:
        seen.add(id(each := waiting.pop()))
        groups |= {id(group): group for group in each.param_groups if group.get("lr") is not None}
        held = (v for value in vars(each).values() for v in (value if isinstance(value, list) else [value]))
        waiting += [v for v in held if isinstance(v, torch.optim.Optimizer) and id(v) not in seen]
    return groups


class OwnOptimizer(Updater):
    """`step` finds the gradients in place, already clipped, and gets a closure that recomputes them."""

    def __init__(self, stack: Stack, setups: Sequence[Setup]) -> None:
        super().__init__(stack, setups)
        (setup,) = setups
        self._parameters = [stack.models[0].get_parameter(name) for name in stack.layout.shapes]
        self._gradients = list(stack.layout.views(stack.gradients[0]).values())
        self.optimizers = build_optimizers(setup, stack.models[0])
        stack.adopt_parameters()
        self.first_rate = self.optimizers[0].param_groups[0].get("lr")
        self._closure_parameters = list(map(_closure_parameter, self.optimizers))
        # The protocol clips after BGF's filter, so there the optimizer has to do it.
        wrappers = [each for each in self.optimizers if isinstance(each, BGFWrapper)]
        self._clips_itself = len(wrappers) == len(self.optimizers)
        for wrapper in wrappers:
            key = wrapper._keys["max_grad_norm"]
            for group in wrapper.param_groups:
                group[key] = group[key] or setup.protocol.max_grad_norm
        self._switch_mode("train")

    @classmethod
    def check(cls, setup: Setup) -> None:
        require_arguments(setup)

    def compute_gradients(self, batch: Batch, step: int) -> Tensor:
        self._scores = self.stack.backward(batch, step)
        return self._scores

    def update(self, batch: Batch, step: int) -> None:
        stack = self.stack
        loss, evaluated_at, repeats = self._scores[0, 0], stack.weights.clone(), 0

        @torch.no_grad()
        def closure() -> Tensor:
            nonlocal loss, repeats
            stack.adopt_parameters()
            if not torch.equal(stack.weights, evaluated_at):
                repeats += 1
                with restoring(stack.statistics()):
                    loss = stack.backward(batch, step, repeats)[0, 0]
                evaluated_at.copy_(stack.weights)
            self._hand_over_gradients()
            return loss.clone()

        self._hand_over_gradients()
        with as_global(generator(stack.seeds[0], Stream.METHOD, step), stack.device), self._rates_at(step):
            for optimizer, parameter in zip(self.optimizers, self._closure_parameters, strict=True):
                if parameter and parameter.kind is parameter.KEYWORD_ONLY:
                    optimizer.step(closure=closure)
                else:
                    optimizer.step(*[closure] * bool(parameter))
                # The next finds the gradients of this step's start, and pays for no second pass.
                stack.adopt_parameters()
                if optimizer is not self.optimizers[-1]:
                    evaluated_at.copy_(stack.weights)
        stack.reached.clear()

    @contextmanager
    def _rates_at(self, step: int) -> Iterator[None]:
        """The groups keep their base rates between steps, so the schedule has no state to save."""
        factor = self.protocol.rate_factor(step)
        groups = list(_groups_within(self.optimizers).values()) if factor != 1 else []
        rates = [(group["lr"], group["lr"] * factor) for group in groups]
        for group, (_, scaled) in zip(groups, rates, strict=True):
            group["lr"] = scaled
        yield
        for group, (base, scaled) in zip(groups, rates, strict=True):
            if group["lr"] is not scaled and group["lr"] != scaled:
                raise InputError(
                    f"{self.setups[0].name} sets its own lr, so schedule and warmup cannot apply"
                )
            group["lr"] = base

    def _hand_over_gradients(self) -> None:
        if not self._clips_itself:
            self.clip_gradients()
        # Copies, since optimizers may keep or overwrite what they are given.
        for parameter, view in zip(self._parameters, self._gradients, strict=True):
            is_unused = self.stack.as_module and id(parameter) not in self.stack.reached
            parameter.grad = None if is_unused else view.clone()

    @contextmanager
    def final_weights(self) -> Iterator[None]:
        if not self._switch_mode("eval"):
            yield
            return
        try:
            with restoring(self.stack.statistics()):
                self.refit_statistics()
                yield
        finally:
            self._switch_mode("train")

    def _switch_mode(self, mode: str) -> bool:
        """Schedule-free optimizers keep other weights for evaluation than for training."""
        switching = [each for each in self.optimizers if hasattr(each, "train") and hasattr(each, "eval")]
        for each in switching:
            self.stack.lend_parameters()
            getattr(each, mode)()
            self.stack.adopt_parameters()
        return bool(switching)

    def live_objects(self) -> list[Any]:
        return [item for each in self.optimizers for item in vars(each).items() if item[0] != "defaults"]

    def state_dict(self) -> dict[str, Any]:
        first, *others = map(_state_in_live_order, self.optimizers)
        return first | ({"further_optimizers": others} if others else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        others = state.pop("further_optimizers", [])
        for optimizer, saved in zip(self.optimizers, [state, *others], strict=True):
            optimizer.load_state_dict(saved)


def _state_in_live_order(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """torch moves "params" to the end of a group. In the live order, a restored copy compares equal."""
    state = optimizer.state_dict()
    pairs = zip(optimizer.param_groups, state["param_groups"], strict=True)
    return state | {
        "param_groups": [{k: saved[k] for k in live if k in saved} | saved for live, saved in pairs]
    }
