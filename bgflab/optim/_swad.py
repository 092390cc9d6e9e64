"""SWAD: dense weight averaging over the valley of the validation loss."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bgflab.optim import _valley
from bgflab.optim._modes import (
    outside_inference_mode,
    refit_statistics,
    restoring,
    running_statistics,
)
from bgflab.optim._validation import require_count, require_number
from bgflab.optim._wrapper import Wrapper


class SWAD(Wrapper):
    """Steps as `optimizer` does, and keeps an average of the weights to evaluate with.

    The weights after every step are averaged into a segment, which `observe(validation_loss)` closes.
    Averaging starts at a segment whose loss is the lowest of `start_patience` in a row, itself the first. It
    ends before `end_patience` losses in a row that exceed (1 + `tolerance`) times the mean of those first
    ones. Until it has started, the average is the last segment. BatchNorm needs the `model`: see `averaged`.

    >>> model = torch.nn.Linear(4, 1)
    >>> optimizer = SWAD(torch.optim.Adam(model.parameters()))
    >>> model(torch.ones(4)).backward()
    >>> optimizer.step()
    >>> optimizer.observe(validation_loss=0.7)
    >>> with optimizer.averaged():
    ...     prediction = model(torch.ones(4))
    """

    prefix = "swad"
    shared_settings = ("start_patience", "end_patience", "tolerance")
    _is_averaged = False

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        start_patience: int = 10,
        end_patience: int = 10,
        tolerance: float = 0.005,
        model: nn.Module | None = None,
    ) -> None:
        settings = {"start_patience": start_patience, "end_patience": end_patience, "tolerance": tolerance}
        super().__init__(optimizer, settings, model)

    def _check_settings(self, settings: dict[str, Any]) -> None:
        require_count("start_patience", settings["start_patience"])
        require_count("end_patience", settings["end_patience"])
        require_number("tolerance", settings["tolerance"])

    @property
    def has_started(self) -> bool:
        return self._valley().has_started

    @property
    def has_ended(self) -> bool:
        """Once True, more training no longer changes the average."""
        return self._valley().has_ended

    @outside_inference_mode()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if self._is_averaged:
            raise RuntimeError("step() inside `with optimizer.averaged():` would be undone; call it outside")
        loss = self._loss_of(closure)
        if self._all_with_gradients():
            states = self._states()
            self._step_inner()
            steps = self._shared["open_steps"] = self._shared.get("open_steps", 0) + 1
            means = [state["open"] for state in states.values()]
            weights = [p.detach().to(mean.dtype) for p, mean in zip(states, means, strict=True)]
            torch._foreach_lerp_(means, weights, 1 / steps)
        return loss

    def observe(self, validation_loss: float | Tensor) -> None:
        """Close the current segment with the loss of the current, unaveraged weights.

        With no step since the last call, as after a trainer's sanity check, it does nothing.
        """
        loss = validation_loss.item() if isinstance(validation_loss, Tensor) else float(validation_loss)
        if not math.isfinite(loss):
            raise ValueError(f"validation_loss must be finite, got {loss}")
        if not self._shared.pop("open_steps", 0) or self.has_ended:
            return
        losses = self._shared["losses"] = [*self._shared.get("losses", []), loss]
        valley = self._valley()
        for state in self._states().values():
            _valley.close_segment(state, len(losses) - 1, valley)

    @contextmanager
    def averaged(self, batches: Iterable[Any] | None = None) -> Iterator[None]:
        """Inside, the parameters hold the average. Before the first `observe` they are unchanged.

        BatchNorm's statistics belong to the last weights. Inside, they are those of the average on `batches`,
        which are training inputs for `model`, or tuples that start with them.
        """
        statistics = running_statistics(self._model)
        if batches is not None and self._model is None:
            raise ValueError("batches need the model to run on: build SWAD(optimizer, model=model)")
        if batches is None and statistics:
            raise ValueError("the model has running statistics; refit them with averaged(training_batches)")
        states, valley, was_averaged = self._states(), self._valley(), self._is_averaged
        with restoring(list(states)), restoring(statistics):
            if valley.segments:
                for parameter, state in states.items():
                    parameter.detach().copy_(_valley.average(state, len(self._shared["losses"]), valley))
                if self._model is not None and batches is not None:
                    refit_statistics(self._model, batches)
            self._is_averaged = True
            try:
                yield
            finally:
                self._is_averaged = was_averaged

    def _valley(self) -> _valley.Valley:
        return _valley.find_valley(self._shared.get("losses", []), **self._settings(self.param_groups[0]))

    @outside_inference_mode()
    def _states(self) -> dict[Tensor, dict[str, Any]]:
        settings = self._settings(self.param_groups[0])
        ring_size = max(settings["start_patience"], settings["end_patience"])
        states = {}
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self._own_state.get(parameter)
                if state or parameter.requires_grad:
                    state = state or _valley.new_state(parameter, ring_size)
                    states[parameter] = {key: value.to(parameter.device) for key, value in state.items()}
        self._own_state.update(states)
        return states
