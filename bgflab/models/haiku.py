"""Loads weights trained with DeepMind's Haiku implementation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from bgflab._checks import InputError
from bgflab.models.base import SequenceModel


def load_haiku(model: nn.Module, params: Mapping[str, Any]) -> None:
    """Copy Haiku weights into `model`: `{"linear/w": array}`, or Haiku's own `{"linear": {"w": array}}`.

    Nothing is copied unless every name and shape matches.
    """
    if not isinstance(model, SequenceModel):
        raise InputError(f"load_haiku needs a model from models.build, got {type(model).__name__}")
    given = dict(_flattened(params))
    wanted = dict(_haiku_views(model))
    if missing := sorted(wanted.keys() - given.keys()):
        raise InputError(f"the Haiku weights lack {missing[0]!r} ({len(missing)} missing in all)")
    if extra := sorted(given.keys() - wanted.keys()):
        raise InputError(f"the model has no place for {extra[0]!r} ({len(extra)} unexpected in all)")
    for name, view in wanted.items():
        if given[name].shape != view.shape:
            shapes = f"{tuple(given[name].shape)}, but the model needs {tuple(view.shape)}"
            raise InputError(f"{name!r} has shape {shapes}")
    for name, view in wanted.items():
        view.copy_(given[name])


def _flattened(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in params.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, torch.tensor(np.asarray(value, dtype=np.float64))


def _haiku_views(model: SequenceModel) -> Iterator[tuple[str, torch.Tensor]]:
    """Each parameter under Haiku's name and in Haiku's orientation."""
    names = model.haiku_names()
    for name, parameter in model.named_parameters():
        owner, _, kind = name.rpartition(".")
        data = parameter.detach()
        if name in names:
            yield names[name], data
        elif isinstance(model.get_submodule(owner), nn.LayerNorm):
            yield f"{names[owner]}/{'scale' if kind == 'weight' else 'offset'}", data
        elif kind == "weight":
            yield f"{names[owner]}/w", data.T
        else:
            yield f"{names[owner]}/b", data
