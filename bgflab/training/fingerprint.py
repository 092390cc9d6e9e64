"""A hash of a user's class, function or object that changes whenever its behaviour may have.

It covers the code, its defaults and closures, and the globals it names, and it follows all of these. That
works in notebooks, where a class has no source file. Installed packages count by name and version.
"""

import contextlib
import dis
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bgflab.models.as_built import OUTLINE

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), torch.dtype, torch.device)
# These are part of the benchmark itself, and a run's record keeps their versions.
_BENCHMARK = ("bgflab", "torch", "numpy")
_BOOKKEEPING = {
    "__dict__",
    "__weakref__",
    "__doc__",
    "__module__",
    "__firstlineno__",
    "__annotations__",
    "__annotate_func__",
    "__static_attributes__",
    "__slotnames__",
    "_abc_impl",
}


def fingerprint(value: Any, with_weights: bool = True) -> str:
    """Without weights, floating-point tensors count by shape alone, since machines round them differently."""
    digest = hashlib.sha256()
    for part in _parts(value, {}, with_weights):
        digest.update(part if isinstance(part, bytes) else part.encode(errors="surrogatepass"))
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def reached_from(value: Any) -> dict[int, Any]:
    """All that `value` draws on, by id."""
    seen: dict[int, Any] = {}
    for _ in _parts(value, seen):
        pass
    return {key: each for key, (_, each) in seen.items()}


def own_modules(value: Any) -> set[str]:
    """The names of the user's modules that `value` draws on."""
    reached = reached_from(value).values()
    names = {each.__name__ for each in reached if isinstance(each, types.ModuleType)}
    names |= {each.__module__ for each in reached if isinstance(each, type | types.FunctionType)}
    return {name for name in names if name and not _library(name)}


@functools.cache
def _library(module_name: str) -> str | None:
    """The installed package that a module belongs to, or None for a user's own module."""
    top = module_name.partition(".")[0]
    if top in sys.stdlib_module_names or top in _BENCHMARK:
        return top
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if top == "__main__" or file is None:
        return None
    if not _is_installed(file):
        return None
    distributions = importlib.metadata.packages_distributions().get(top, [])
    return " ".join([top, *map(importlib.metadata.version, distributions)]) if distributions else None


def _is_installed(file: str) -> bool:
    return "site-packages" in Path(file).parts or Path(file).is_relative_to(sysconfig.get_path("purelib"))


def _parts(value: Any, seen: dict[int, Any], with_weights: bool = False) -> Iterator[str | bytes]:
    if isinstance(value, _PLAIN):
        yield repr(value)
        return
    # Tuples cannot form cycles, and Python shares equal ones as it pleases.
    if not isinstance(value, tuple | frozenset):
        if id(value) in seen:
            yield f"again {seen[id(value)][0]}"
            return
        seen[id(value)] = len(seen), value
    yield type(value).__name__
    is_skipped = not with_weights and isinstance(value, torch.Tensor) and value.is_floating_point()
    for child in [tuple(value.shape)] if is_skipped else _children(value):
        yield from _parts(child, seen, with_weights)
    yield "end"


def _children(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        data = value.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy()
        return [value.dtype, tuple(value.shape), value.requires_grad, hashlib.sha256(data.data).digest()]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (set, frozenset):
        return sorted(map(fingerprint, value))
    if type(value) in (dict, types.MappingProxyType):
        return [(key, item) for key, item in value.items() if not (isinstance(key, str) and key == OUTLINE)]
    if isinstance(value, types.ModuleType):
        return [value.__name__, _library(value.__name__) or _contents(value)]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, types.FunctionType):
        return _function_children(value)
    if isinstance(value, type):
        if library := _library(value.__module__):
            return [library, value.__qualname__]
        members = {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
        if issubclass(value, torch.optim.Optimizer):
            # torch gives an optimizer class a wrapped `step` of its own when the class is first used.
            members["step"] = inspect.unwrap(value.step, stop=lambda step: not hasattr(step, "hooked"))
        return [value.__bases__, *sorted(members.items())]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        # Files, locks and the like hold no settings.
        return [type(value), getattr(value, "__dict__", None)]
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _contents(module: types.ModuleType) -> list[Any]:
    """A module that is passed around can be read in any way. Submodules come and go with imports."""
    members = vars(module).items()
    return [(k, v) for k, v in members if not k.startswith("__") and not isinstance(v, types.ModuleType)]


def _function_children(function: types.FunctionType) -> list[Any]:
    if library := _library(function.__globals__.get("__name__", "")):
        # A decorator may hold the user's code: what it wraps, and what singledispatch has registered.
        return [library, function.__qualname__, *map(vars(function).get, ("__wrapped__", "registry"))]
    names = sorted(_names(function.__code__))
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += _imported_inside(function.__code__, function.__globals__)
    for module in _own_modules([*cells, *used], names):
        used += [vars(module)[name] for name in names if name in vars(module)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), cells, used]


def _imported_inside(code: types.CodeType, namespace: dict[str, Any]) -> list[types.ModuleType]:
    """The user's modules that `code` imports when it runs, whether or not it has run yet."""
    modules = []
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(Exception):
                if level.argval or _is_own(step.argval):
                    modules.append(__import__(step.argval, namespace, None, members.argval, level.argval))
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return modules + [module for each in nested for module in _imported_inside(each, namespace)]


def _is_own(module_name: str) -> bool:
    top = module_name.partition(".")[0]
    if top in sys.stdlib_module_names or top in _BENCHMARK:
        return False
    spec = importlib.util.find_spec(top)
    return spec is not None and not _is_installed(
        spec.origin or next(iter(spec.submodule_search_locations or [""]))
    )


def _own_modules(values: list[Any], names: list[str]) -> list[types.ModuleType]:
    """The user's modules among `values`, and those reached from them through `names`."""
    found: list[types.ModuleType] = []
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if isinstance(value, types.ModuleType) and not _library(value.__name__) and value not in found:
            found.append(value)
            waiting += [vars(value)[name] for name in names if name in vars(value)]
    return found


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*nested)
