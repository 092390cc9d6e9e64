"""Nested state as a safetensors file: tensors in the body, their structure as JSON in the header."""

import json
from collections import deque
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from bgflab.runs import files


def pack(state: Any, label: Any = None) -> bytes:
    """`label` is JSON that can be read without loading the rest. Raises TypeError for what it cannot hold."""
    tensors: dict[str, torch.Tensor] = {}
    header = files.HEADER | {"label": label, "tree": _encoded(state, "state", tensors)}
    content = safetensors.torch.save(tensors, {"bgflab": json.dumps(header)})
    del tensors  # Sealing makes another copy.
    return files.sealed(content)


def unpack(content: bytes) -> Any:
    return _decoded(_header(content)["tree"], safetensors.torch.load(content))


def _header(content: bytes) -> Any:
    size = int.from_bytes(content[:8], "little")
    return json.loads(json.loads(content[8 : 8 + size])["__metadata__"]["bgflab"])


def read_label(path: Path) -> Any:
    """Also checks the file's length and format, but not its checksum."""
    try:
        # With "pt" the path is opened twice, and another sweep may replace or remove the file in between.
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["bgflab"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise files.damaged(path, error) from None
    files.require_known_format(header, path)
    files.require_fields(header, {"label": object, "tree": object}, path)
    return header["label"]


def read(path: Path) -> bytes:
    with files.reporting("read", path):
        read_label(path)
        content = path.read_bytes()
    files.require_intact(content, _header(content), path)
    return content


def _encoded(value: Any, place: str, tensors: dict[str, torch.Tensor]) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        name = place if place not in tensors else f"{place}#{len(tensors)}"
        tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, dict):
        return {
            "dict": [
                [_encoded(k, place, tensors), _encoded(v, f"{place}/{k}", tensors)] for k, v in value.items()
            ]
        }
    if not isinstance(value, list | tuple | deque):
        raise TypeError(f"{place} is a {type(value).__name__}, which cannot be stored")
    items = [_encoded(item, f"{place}/{index}", tensors) for index, item in enumerate(value)]
    if isinstance(value, deque):
        return {"deque": items, "maxlen": value.maxlen}
    return items if isinstance(value, list) else {"tuple": items}


def _decoded(node: Any, tensors: dict[str, torch.Tensor]) -> Any:
    match node:
        case list():
            return [_decoded(item, tensors) for item in node]
        case {"tensor": name}:
            return tensors[name].clone()
        case {"dict": pairs}:
            return dict(_decoded(pairs, tensors))
        case {"tuple": items}:
            return tuple(_decoded(items, tensors))
        case {"deque": items, "maxlen": maxlen}:
            return deque(_decoded(items, tensors), maxlen)
    return node
