"""The arithmetic of the Transformer's position encodings. Positions are int64 vectors."""

import torch
from torch import Tensor


def _angles(positions: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    precise = torch.promote_types(dtype, torch.float32)
    frequencies = 10_000 ** (-torch.arange(0, width, 2, device=positions.device, dtype=precise) / width)
    return positions[..., None] * frequencies


def sinusoids(positions: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """All sines, then all cosines: (positions, width)."""
    angles = _angles(positions, width, dtype)
    return torch.cat([angles.sin(), angles.cos()], dim=-1).to(dtype)


def rotated(x: Tensor, positions: Tensor) -> Tensor:
    """Rotary encoding: turns each neighbouring pair of x (..., positions, head size) by its own angle."""
    angles = _angles(positions, x.shape[-1], x.dtype)
    sin, cos = angles.sin().to(x.dtype), angles.cos().to(x.dtype)
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([first * cos - second * sin, first * sin + second * cos], dim=-1).flatten(-2)


def alibi_bias(queries: Tensor, keys: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
    """(heads, queries, keys). Earlier keys count as half a step nearer, which tells left from right."""
    slopes = 2 ** (-8 * torch.arange(1, heads + 1, device=keys.device, dtype=dtype) / heads)
    offset = queries[:, None] - keys
    return slopes[:, None, None] * (0.5 * (offset > 0) - offset.abs()).to(dtype)
