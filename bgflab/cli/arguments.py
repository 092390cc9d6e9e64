"""Options and parsing that several commands share."""

import ast
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from bgflab._checks import InputError

Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
CudaGraphs = Annotated[
    bool, typer.Option("--cuda-graphs", help="Replay steps as CUDA graphs (experimental).")
]


def settings_from(arguments: list[str]) -> dict[str, Any]:
    """Reads `--hidden-size 64`, `--hidden-size=64` and a bare `--grow-memory`."""
    settings: dict[str, Any] = {}
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--"):
            raise InputError(f"unexpected {argument!r}; settings look like --hidden-size 64")
        name, equals, text = argument[2:].partition("=")
        if not equals:
            text = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        settings[name.replace("-", "_")] = _value(text)
    return settings


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def listed(values: list[str] | None) -> list[str]:
    """A repeated option, each of which may hold several values between commas."""
    return [part.strip() for value in values or [] for part in value.split(",")]


def require_writable(path: Path, suffixes: tuple[str, ...]) -> None:
    """Before the work starts, so that its result is never lost to a typing mistake."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}")
