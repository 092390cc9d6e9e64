"""Finds an object named as `package.module:Name`."""

import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from bgflab._checks import InputError


def imported(value: Any) -> Any:
    """The object that `value` names, if it is such a name; otherwise `value`."""
    if not isinstance(value, str) or ":" not in value:
        return value
    module_name, _, attribute = value.strip().partition(":")
    # A console script, unlike `python`, does not look in the working directory.
    if "" not in sys.path and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module_name))
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"cannot import {value!r}: {error}") from error


def name_of(value: Any) -> str:
    """`package.module:Name`, or the bare name of something defined in a notebook or a script."""
    if isinstance(value, functools.partial):
        plain = {k: v for k, v in value.keywords.items() if isinstance(v, int | float | str | tuple | None)}
        shown = ", ".join(f"{name}={each!r}" for name, each in plain.items() if " at 0x" not in repr(each))
        return name_of(value.func) + f"({shown})" * bool(shown)
    if not hasattr(value, "__qualname__"):
        value = type(value)
    if value.__module__ == "__main__" or "<" in value.__qualname__:
        return value.__name__
    return f"{value.__module__}:{value.__qualname__}"
