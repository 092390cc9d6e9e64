"""Reading and writing single files of a store: atomically, with a checksum and without pickle."""

import contextlib
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic_core

from bgflab.runs import format_1

FORMAT_VERSION = 2
HEADER = {"format": FORMAT_VERSION, "checksum": "crc32:00000000"}
"""Every file starts its JSON with these fields, and `sealed` fills in the checksum."""
_CHECKSUM = re.compile(rb"crc32:([0-9a-f]{8})")
# Editors and git change these in JSON, which then still means the same.
_LAYOUT = b" \t\r\n"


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


def _around(stated: re.Match[bytes]) -> tuple[memoryview, memoryview]:
    """Views, since a checkpoint can take a gigabyte."""
    content = memoryview(stated.string)
    return content[: stated.start(1)], content[stated.end(1) :]


def _true_checksum(stated: re.Match[bytes], ignored: bytes) -> bytes:
    before, after = (bytes(part).translate(None, ignored) if ignored else part for part in _around(stated))
    return b"%08x" % zlib.crc32(after, zlib.crc32(before))


def sealed(content: bytes, ignored: bytes = b"") -> bytes:
    stated = _CHECKSUM.search(content)
    assert stated
    return _true_checksum(stated, ignored).join(_around(stated))


def require_known_format(header: Any, path: Path) -> None:
    if not isinstance(header, dict) or not isinstance(version := header.get("format"), int):
        raise damaged(path, "it has no format version")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, and this bgflab reads up to {FORMAT_VERSION}; upgrade it"
        )


def require_intact(content: bytes, header: dict[str, Any], path: Path, ignored: bytes = b"") -> None:
    if format_1.wrote(header):
        return
    if not (stated := _CHECKSUM.search(content)) or stated[1] != _true_checksum(stated, ignored):
        raise damaged(path, "its checksum does not match")


def require_fields(content: Any, fields: dict[str, Any], path: Path, place: str = "it") -> None:
    """`fields` maps each name to its type, or to the fields of the object under it."""
    for name, kind in fields.items():
        is_nested = isinstance(kind, dict)
        if not isinstance(content, dict) or name not in content:
            raise damaged(path, f"{place} has no {name!r}")
        if not isinstance(content[name], dict if is_nested else kind):
            raise damaged(path, f"{name!r} holds a {type(content[name]).__name__}")
        if is_nested:
            require_fields(content[name], kind, path, repr(name))


def write_bytes(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whatever happens on the way."""
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    with reporting("write", path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    """One line per top-level key."""
    lines = (
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'), allow_nan=False)}"
        for key, value in (HEADER | content).items()
    )
    write_bytes(path, sealed(("{\n" + ",\n".join(lines) + "\n}\n").encode(), _LAYOUT))


def read_json(path: Path, fields: dict[str, Any]) -> dict[str, Any]:
    with reporting("read", path):
        raw = path.read_bytes()
    try:
        content: dict[str, Any] = pydantic_core.from_json(raw)
    except ValueError as error:
        raise damaged(path, error) from None
    require_known_format(content, path)
    require_fields(content, fields, path)
    require_intact(raw, content, path, _LAYOUT)
    return content
