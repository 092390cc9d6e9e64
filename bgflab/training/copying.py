"""Copies of a model that behave as it does, and share no weights with it."""

import copy
import types
from typing import Any

from torch import Tensor, nn

from bgflab.models.as_built import MODULE_HOOKS
from bgflab.optim._modes import running_statistics


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy, with what that leaves out: parameters' attributes, and functions that use the model."""
    # Such as the weight that `weight_norm` computes, which torch refuses to copy.
    held = (each for part in model.modules() for each in vars(part).values() if isinstance(each, Tensor))
    memo: dict[int, Any] = {id(each): each.detach().clone() for each in held if not each.is_leaf}
    twin = copy.deepcopy(model, memo)
    parts = [*model.modules(), *model.parameters(), *model.buffers()]
    twins = {id(each): memo[id(each)] for each in parts if id(each) in memo}
    for parameter in model.parameters():
        vars(twins.get(id(parameter), parameter)).update(vars(parameter))
    for layer in twin.modules():
        for holder in (vars(layer), *(vars(layer).get(kind, {}) for kind in MODULE_HOOKS)):
            functions = {key: each for key, each in holder.items() if isinstance(each, types.FunctionType)}
            holder.update({key: _rebound(each, twins) for key, each in functions.items()})
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    return twin


def _rebound(function: types.FunctionType, twins: dict[int, Any]) -> types.FunctionType:
    """With the copy's parts wherever it names the original's, as `lambda x: x + self.shift` does."""

    def twin_of(value: Any) -> Any:
        if isinstance(value, types.MethodType) and id(value.__self__) in twins:
            return types.MethodType(value.__func__, twins[id(value.__self__)])
        return twins.get(id(value))

    def cell_for(cell: types.CellType) -> types.CellType:
        twin = None if cell == types.CellType() else twin_of(cell.cell_contents)
        return cell if twin is None else types.CellType(twin)

    namespace, cells = function.__globals__, function.__closure__ or ()
    named = {name: twin_of(namespace.get(name)) for name in function.__code__.co_names}
    named = {name: twin for name, twin in named.items() if twin is not None}
    rebound = types.FunctionType(
        function.__code__,
        namespace | named if named else namespace,
        function.__name__,
        function.__defaults__ and tuple(twins.get(id(each), each) for each in function.__defaults__),
        tuple(map(cell_for, cells)),
    )
    rebound.__kwdefaults__ = function.__kwdefaults__
    vars(rebound).update(vars(function))
    before, after = ([*(each.__closure__ or ()), *(each.__defaults__ or ())] for each in (function, rebound))
    return rebound if named or list(map(id, before)) != list(map(id, after)) else function


def share_weights(first: nn.Module, second: nn.Module) -> bool:
    """Whether training one would change the other."""
    return bool(_changing_memory(first) & _changing_memory(second))


def _changing_memory(model: nn.Module) -> set[int]:
    trained = [each for each in model.parameters() if each.requires_grad]
    real = (each for each in (*trained, *running_statistics(model)) if not nn.parameter.is_lazy(each))
    return {each.data_ptr() for each in real} - {0}
