"""Packs each run's tensors into one row of a matrix, so that an optimizer step is a few large operations."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

# Each tensor is padded with zeros to whole blocks, so per-tensor norms come from one blockwise reduction.
BLOCK = 64


class Layout:
    def __init__(self, shapes: Mapping[str, torch.Size], device: torch.device) -> None:
        self.shapes = dict(shapes)
        blocks = [-(-math.prod(shape) // BLOCK) for shape in shapes.values()]
        self.widths = [count * BLOCK for count in blocks]
        self._tensor_of_block = torch.repeat_interleave(torch.tensor(blocks)).to(device)
        self._first_blocks = torch.tensor([0, *blocks]).cumsum(0).to(device)
        self.width = sum(self.widths)

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """Each tensor, with the leading axes of `rows`, sharing its memory."""
        parts = zip(self.shapes.items(), rows.split(self.widths, dim=-1), strict=True)
        return {
            name: part[..., : math.prod(shape)].view((*rows.shape[:-1], *shape))
            for (name, shape), part in parts
        }

    def fill_(self, rows: Tensor, tensors: Sequence[Tensor]) -> None:
        """Overwrite `rows`, padding too. On a GPU that is one kernel, where copies would be one each."""
        zeros, parts = rows.new_zeros(len(rows), BLOCK), []
        for tensor, width in zip(tensors, self.widths, strict=True):
            parts.append(tensor.reshape(len(rows), -1))
            if padding := width - parts[-1].shape[1]:
                parts.append(zeros[:, :padding])
        torch.cat(parts, dim=1, out=rows)

    def norms(self, rows: Tensor) -> Tensor:
        """(runs, tensors)."""
        squares = torch.linalg.vector_norm(rows.unflatten(1, (-1, BLOCK)), dim=2).square_()
        # Unlike `index_add_`, this sums in a fixed order on CUDA. Its checks would wait for the device.
        totals = torch.segment_reduce(squares.T, "sum", offsets=self._first_blocks, unsafe=True)
        return totals.T.sqrt()

    def scale_(self, rows: Tensor, factors: Tensor) -> Tensor:
        """Multiply each tensor by its own factor (runs, tensors)."""
        rows.unflatten(1, (-1, BLOCK)).mul_(factors.index_select(1, self._tensor_of_block)[..., None])
        return rows
