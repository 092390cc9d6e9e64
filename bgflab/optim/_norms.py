"""Norms of many tensors at once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def precise(dtype: torch.dtype) -> torch.dtype:
    """The type in which sums of such tensors are kept: float32 or better."""
    return torch.promote_types(dtype, torch.float32)


def norms(tensors: Sequence[Tensor]) -> list[Any]:
    """Each tensor's Frobenius norm: floats, or 0-d tensors while autograd is recording."""
    if not tensors:
        return []
    tensors = [tensor.to(precise(tensor.dtype)) for tensor in tensors]
    found = torch._foreach_norm(tensors)
    if torch.is_grad_enabled():
        return list(found)
    values = torch.stack([norm.to(found[0].device) for norm in found]).tolist()
    return [
        value if 1e-15 < value < math.inf else _rescaled_norm(tensor)
        for value, tensor in zip(values, tensors, strict=True)
    ]


def _rescaled_norm(tensor: Tensor) -> float:
    """For tensors whose squares leave float32's range."""
    largest = tensor.abs().max().item() if tensor.numel() else 0.0
    return largest and largest * torch.linalg.vector_norm(tensor / largest).item()


def global_norm(tensors: Sequence[Tensor]) -> Any:
    return sum(norm**2 for norm in norms(tensors)) ** 0.5
