"""The arithmetic of the Transformer's position encodings. Positions are int64, along the last axis."""

import torch
from torch import Tensor

from bgflab._checks import InputError


def require_positions(count: int, position_range: int | None) -> None:
    if position_range and count > position_range:
        raise InputError(
            f"position_range ({position_range}) is less than the {count} tokens of input, computation and "
            "answer; raise it or use shorter inputs"
        )


def random_positions(
    count: int, position_range: int, device: torch.device, generator: torch.Generator | None = None
) -> Tensor:
    """Distinct, and in rising order."""
    require_positions(count, position_range)
    return torch.randperm(position_range, generator=generator, device=device)[:count].sort().values


def fixed_positions(count: int, position_range: int | None, device: torch.device) -> Tensor:
    """Plain ones, or one random draw that is the same in every process and on every device."""
    if position_range is None:
        return torch.arange(count, device=device)
    source = torch.Generator().manual_seed(0)
    return random_positions(count, position_range, source.device, source).to(device)


def countdown(positions: Tensor) -> Tensor:
    return positions.flip(-1) + 1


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
    """(..., heads, queries, keys). Earlier keys count as half a step nearer, which tells left from right."""
    slopes = 2 ** (-8 * torch.arange(1, heads + 1, device=keys.device, dtype=dtype) / heads)
    offset = queries[..., None, :, None] - keys[..., None, None, :]
    return slopes[:, None, None] * (0.5 * (offset > 0) - offset.abs()).to(dtype)
