"""An optimizer around another one, which schedulers, scalers and trainers can treat as any other."""

import copy
import inspect
import numbers
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bgflab.optim._modes import outside_inference_mode
from bgflab.optim._norms import precise
from bgflab.optim._validation import require_unsharded

FORMAT_VERSION = 1


class Wrapper(Optimizer):
    """Shares the inner optimizer's groups, and keeps its own settings in them.

    Its per-parameter state stays apart, since optimizers take an empty state as their cue to initialise.
    In a `state_dict` the two are merged, with the wrapper's keys under `prefix`.
    """

    prefix: ClassVar[str]
    shared_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that cannot differ between groups."""
    needs_closure: ClassVar[bool] = False
    _model: nn.Module | None = None

    def __init__(
        self, optimizer: Optimizer, settings: dict[str, Any], model: nn.Module | None = None
    ) -> None:
        if not isinstance(model, nn.Module | None):
            raise TypeError(f"model must be an nn.Module, got a {type(model).__name__}")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"optimizer must be a torch.optim.Optimizer instance, got a {type(optimizer).__name__}"
            )
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        if getattr(optimizer, "needs_closure", False) or (closure and closure.default is closure.empty):
            name = type(optimizer).__name__
            raise ValueError(f"optimizer: {name} recomputes gradients itself, so it cannot be the inner one")
        if self._format_key in optimizer.defaults:
            raise ValueError(
                f"optimizer is already wrapped in {type(self).__name__}; build a new one to wrap"
            )
        self.inner, self._model = optimizer, model
        self._own_state: dict[Tensor, dict[str, Any]] = {}
        self._shared: dict[str, Any] = {}
        # A name that the inner optimizer uses too gets the prefix.
        self._keys = {key: f"{self.prefix}_{key}" if key in optimizer.defaults else key for key in settings}
        defaults = {self._keys[key]: value for key, value in settings.items()}
        defaults[self._format_key] = FORMAT_VERSION
        self._check_settings(settings)
        for group in optimizer.param_groups:
            self._check_group(defaults | group, defaults | optimizer.param_groups[0])
        optimizer.defaults.update(defaults)
        self._complete_groups()
        super().__setstate__({})

    def _check_settings(self, settings: dict[str, Any]) -> None:
        raise NotImplementedError

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.inner.param_groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self.inner.param_groups = groups

    @property
    def state(self) -> Any:
        return self.inner.state

    @state.setter
    def state(self, state: Any) -> None:
        self.inner.state = state

    @property
    def defaults(self) -> dict[str, Any]:
        return self.inner.defaults

    @defaults.setter
    def defaults(self, defaults: dict[str, Any]) -> None:
        self.inner.defaults = defaults

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # Schedule-free optimizers have these, and trainers call them only where they exist.
            if name in ("train", "eval"):
                return getattr(self.inner, name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.inner.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.inner.add_param_group(param_group)
        try:
            self._check_group(self.param_groups[-1], self.param_groups[0])
        except ValueError:
            self.param_groups.pop()
            raise
        self._complete_groups()

    def state_dict(self) -> dict[str, Any]:
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        saved = self.inner.state_dict()
        saved["state"] = dict(saved["state"])
        for index, parameter in self._indexed(saved):
            if own := self._own_state.get(parameter):
                prefixed = {f"{self.prefix}_{key}": value for key, value in own.items()}
                saved["state"][index] = saved["state"].get(index, {}) | prefixed
        if self._shared:
            saved["param_groups"][0][self._shared_key] = copy.deepcopy(self._shared)
        for post_hook in self._optimizer_state_dict_post_hooks.values():
            saved = post_hook(self, saved) or saved
        return saved

    @outside_inference_mode()
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Saved settings replace the constructor's. The bare inner optimizer's state loads too."""
        saved = dict(state_dict)
        for hook in self._optimizer_load_state_dict_pre_hooks.values():
            saved = hook(self, saved) or saved
        version = max(group.get(self._format_key, 0) for group in saved["param_groups"])
        if version > FORMAT_VERSION:
            raise ValueError(f"this optimizer state has format {version}; upgrade bgflab to load it")

        inner_state, own_state, start = dict(saved["state"]), {}, f"{self.prefix}_"
        for index, parameter in self._indexed(saved):
            entries = inner_state.pop(index, {})
            if inner := {key: value for key, value in entries.items() if not key.startswith(start)}:
                inner_state[index] = inner
            own_state[parameter] = {
                key.removeprefix(start): _restored(value, parameter)
                for key, value in entries.items()
                if key not in inner
            }
        current = [{key: group[key] for key in self._keys.values()} for group in self.param_groups]
        self.inner.load_state_dict(saved | {"state": inner_state})
        self._own_state = own_state
        self._shared = copy.deepcopy(self.param_groups[0].pop(self._shared_key, {}))
        for group, settings in zip(self.param_groups, current, strict=True):
            group.update(settings | group)
        self.defaults.update(
            {self._keys[name]: self.param_groups[0][self._keys[name]] for name in self.shared_settings}
        )
        self._complete_groups()
        for post_hook in self._optimizer_load_state_dict_post_hooks.values():
            post_hook(self)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "inner": self.inner,
            "_own_state": self._own_state,
            "_shared": self._shared,
            "_keys": self._keys,
            "_model": self._model,
        }

    @property
    def _format_key(self) -> str:
        return f"{self.prefix}_format"

    @property
    def _shared_key(self) -> str:
        return f"{self.prefix}_shared"

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        return {name: group[key] for name, key in self._keys.items()}

    def _check_group(self, group: dict[str, Any], first: dict[str, Any]) -> None:
        settings = self._settings(group)
        self._check_settings(settings)
        for name in self.shared_settings:
            if settings[name] != first[self._keys[name]]:
                raise ValueError(f"{name} must be the same in every parameter group")
        for parameter in group["params"]:
            require_unsharded(parameter)

    def _complete_groups(self) -> None:
        for group in self.param_groups:
            for key in (*self._keys.values(), self._format_key):
                group[key] = _plain(group.get(key, self.defaults[key]))

    def _indexed(self, saved: dict[str, Any]) -> Iterator[tuple[Any, Tensor]]:
        """Each parameter with its key in a saved state."""
        sizes = [
            [len(group["params"]) for group in groups]
            for groups in (saved["param_groups"], self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"the saved state has groups of {sizes[0]} parameters, this optimizer {sizes[1]}"
            )
        for saved_group, group in zip(saved["param_groups"], self.param_groups, strict=True):
            yield from zip(saved_group["params"], group["params"], strict=True)

    def _all_parameters(self) -> list[Any]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _all_with_gradients(self) -> list[Any]:
        return [parameter for group in self.param_groups for parameter in self._with_gradients(group)]

    def _with_gradients(self, group: dict[str, Any]) -> list[Any]:
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        for parameter in parameters:
            require_unsharded(parameter)
            if parameter.grad.layout != torch.strided:
                raise RuntimeError(
                    f"{type(self).__name__} does not support sparse gradients; use sparse=False, "
                    "or give those parameters to an optimizer of their own"
                )
        return parameters

    @staticmethod
    def _loss_of(closure: Callable[[], Any] | None) -> Any:
        if closure is None:
            return None
        with torch.enable_grad():
            return closure()

    def _step_inner(self) -> None:
        inner = self.inner
        step: Any = type(inner).step
        is_watched = "step" in vars(inner) or any(
            getattr(inner, f"_optimizer_step_{when}_hooks", None) for when in ("pre", "post")
        )
        if is_watched or not getattr(step, "hooked", False):
            inner.step()
        else:
            # Skips torch's hook layer, or global step hooks would fire twice.
            step.__wrapped__(inner)
        # A loop that runs inside one autocast block would go on with the old weights.
        torch.clear_autocast_cache()


def _plain(value: Any) -> Any:
    """NumPy scalars become Python's, so that a saved state loads with `weights_only=True`."""
    return value.item() if isinstance(value, numbers.Real) and hasattr(value, "item") else value


def _restored(value: Any, parameter: Tensor) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.shape[value.ndim - parameter.ndim :] != parameter.shape:
        shapes = f"{tuple(value.shape)} does not fit a parameter of shape {tuple(parameter.shape)}"
        raise ValueError(f"saved state of shape {shapes}")
    return value.detach().to(parameter.device, precise(parameter.dtype), copy=True)
