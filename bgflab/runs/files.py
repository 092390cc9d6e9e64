"""Reading and writing single files of a store, atomically and without pickle."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic_core

FORMAT_VERSION = 1


class StoreError(OSError):
    """A file of a store could not be read or written. The message names it."""


@contextlib.contextmanager
def reporting(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(f"cannot {action} {path}: {error.strerror or error}") from error


def damaged(path: Path, reason: object) -> StoreError:
    return StoreError(f"{path} is damaged ({reason}); restore it, or delete it to compute it again")


def require_known_format(version: Any, path: Path) -> None:
    if not isinstance(version, int):
        raise damaged(path, "it has no format version")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, and this bgflab reads up to {FORMAT_VERSION}; upgrade it"
        )


def write_bytes(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whatever happens on the way."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    with reporting("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """One line per top-level key."""
    items = ({"format": FORMAT_VERSION} | content).items()
    lines = (
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'), allow_nan=False)}"
        for key, value in items
    )
    write_bytes(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_json(path: Path, tables: tuple[str, ...]) -> dict[str, Any]:
    """`tables` are the keys that must hold objects."""
    with reporting("read", path):
        raw = path.read_bytes()
    try:
        content = pydantic_core.from_json(raw)
    except ValueError as error:
        raise damaged(path, error) from None
    require_known_format(content.get("format") if isinstance(content, dict) else None, path)
    for key in tables:
        if not isinstance(content.get(key), dict):
            raise damaged(path, f"it has no {key!r}")
    return content
