"""A user's own `torch.optim` optimizer, on a stack of one."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from bgflab._checks import InputError
from bgflab.optim import LPFSGD, SAM, SWAD, BGFWrapper, SynapticIntelligence
from bgflab.optim._modes import restoring
from bgflab.optim._wrapper import Wrapper
from bgflab.tasks import Batch
from bgflab.training.methods.base import Setup, Updater
from bgflab.training.randomness import Stream, as_global, generator
from bgflab.training.stack import Stack


def build_optimizer(setup: Setup, parameters: list[torch.nn.Parameter]) -> Any:
    factory: Any = setup.factory
    try:
        with as_global(generator(setup.protocol.seed, Stream.METHOD), parameters[0].device):
            optimizer = factory(parameters, **dict(setup.options))
    except (ValueError, TypeError) as error:
        given = ", ".join(f"{name}={value!r}" for name, value in setup.options)
        raise InputError(f"cannot build {setup.name}({given}): {error}") from error
    if not isinstance(optimizer, torch.optim.Optimizer):
        found = type(optimizer).__name__
        raise InputError(f"optimizer {setup.name} must give a torch.optim.Optimizer, got {found}")
    if isinstance(optimizer, SWAD | LPFSGD):
        raise InputError("SWAD and LPF-SGD need the loop's help; ask for them by name: 'swad' or 'lpf_sgd'")
    layer: Any = optimizer
    while isinstance(layer, Wrapper):
        if isinstance(layer, SynapticIntelligence):
            raise InputError(
                "SynapticIntelligence needs to know where tasks end; for sudoku, set synaptic_strength"
            )
        layer = layer.inner
    return optimizer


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


class OwnOptimizer(Updater):
    """`step` finds the gradients in place, already clipped, and gets a closure that recomputes them."""

    def __init__(self, stack: Stack, setups: Sequence[Setup]) -> None:
        super().__init__(stack, setups)
        (setup,) = setups
        self._parameters = [stack.models[0].get_parameter(name) for name in stack.layout.shapes]
        self._gradients = list(stack.layout.views(stack.gradients[0]).values())
        self.optimizer = build_optimizer(setup, list(self._parameters))
        stack.adopt_parameters()
        self.first_rate = self.optimizer.param_groups[0].get("lr")
        self._closure_parameter = _closure_parameter(self.optimizer)
        # The protocol clips after BGF's filter, so there the optimizer has to do it.
        self._clips_itself = isinstance(self.optimizer, BGFWrapper)
        if isinstance(self.optimizer, BGFWrapper):
            key = self.optimizer._keys["max_grad_norm"]
            for group in self.optimizer.param_groups:
                group[key] = group[key] or setup.protocol.max_grad_norm
        self._switch_mode("train")

    @classmethod
    def check(cls, setup: Setup) -> None:
        factory: Any = setup.factory
        try:
            inspect.signature(factory).bind([], **dict(setup.options))
        except TypeError as error:
            raise InputError(f"cannot build {setup.name} from a list of parameters: {error}") from None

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
        with as_global(generator(stack.seeds[0], Stream.METHOD, step), stack.device):
            if (parameter := self._closure_parameter) and parameter.kind is parameter.KEYWORD_ONLY:
                self.optimizer.step(closure=closure)
            else:
                self.optimizer.step(*[closure] * bool(parameter))
        stack.adopt_parameters()

    def _hand_over_gradients(self) -> None:
        if not self._clips_itself:
            self.clip_gradients()
        # Copies, since optimizers may keep or overwrite what they are given.
        for parameter, view in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = view.clone()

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
        if has_modes := hasattr(self.optimizer, "train") and hasattr(self.optimizer, "eval"):
            self.stack.lend_parameters()
            getattr(self.optimizer, mode)()
            self.stack.adopt_parameters()
        return has_modes

    def live_objects(self) -> list[Any]:
        return [item for item in vars(self.optimizer).items() if item[0] != "defaults"]

    def state_dict(self) -> dict[str, Any]:
        state = self.optimizer.state_dict()
        # torch moves "params" to the end. In the live order, a restored copy compares equal to this one.
        pairs = zip(self.optimizer.param_groups, state["param_groups"], strict=True)
        return state | {
            "param_groups": [{k: saved[k] for k in live if k in saved} | saved for live, saved in pairs]
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)
