"""A readable model in the terms that the kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bgflab.models import memory, recurrent, transformer
from bgflab.models.base import SequenceModel
from bgflab.models.positions import countdown, fixed_positions, sinusoids

# In the order of `Kind` in job.h.
KINDS = (
    recurrent.RNN,
    recurrent.LSTM,
    memory.StackRNN,
    memory.TapeRNN,
    transformer.Transformer,
    transformer.SinCosTransformer,
    transformer.AlibiTransformer,
    transformer.RelativeTransformer,
)
SUDOKU_KIND = len(KINDS)
WIDEST_VECTOR = 16


class Sizes(NamedTuple):
    kind: int
    hidden_size: int
    vocabulary_size: int
    classes: int
    cell_size: int = 0
    memory_size: int = 0
    mlp_width: int = 0
    num_layers: int = 0
    num_heads: int = 0


def sizes_of(model: SequenceModel, steps: int) -> Sizes:
    classes, hidden_size = model.readout.weight.shape
    sizes = Sizes(KINDS.index(type(model)), hidden_size, model.vocabulary_size, classes)
    if isinstance(model, memory.MemoryRNN):
        cells = model.cell_count(steps)
        return sizes._replace(cell_size=model.cell_size, memory_size=cells, mlp_width=memory.TAPE_MLP_WIDTH)
    if isinstance(model, transformer.Transformer):
        return sizes._replace(
            mlp_width=4 * hidden_size, num_layers=len(model.layers), num_heads=model.num_heads
        )
    return sizes


class Randomness(NamedTuple):
    positions: Tensor | None
    """(runs or 1, steps), if the model's are randomized."""
    draws: Tensor | None
    """For dropout."""


def randomness(model: SequenceModel, steps: int, noise: Sequence[Tensor]) -> Randomness:
    """The parts of what the model's fast path draws. Evaluation draws nothing."""
    parts, positions = iter(noise), None
    if limit := getattr(model, "position_range", None):
        positions = next(parts) if noise else fixed_positions(steps, limit, torch.device("cpu"))[None]
    return Randomness(positions, next(parts, None))


def position_table(model: SequenceModel, steps: int, randomized: Tensor | None) -> Tensor | None:
    """Sinusoids of the positions, or for plain relative ones of the offsets between them."""
    if isinstance(model, transformer.SinCosTransformer):
        places = countdown(torch.arange(steps) if randomized is None else randomized)
    elif isinstance(model, transformer.RelativeTransformer):
        places = torch.arange(1 - steps, steps) if randomized is None else randomized
    else:
        return None
    return sinusoids(places, model.hidden_size, torch.float32)


def fits_the_kernels(model: Any) -> bool:
    """They would read past the end of a parameter that a user has resized, so each is checked."""
    if type(model) not in KINDS:
        return False
    sizes, parameters = sizes_of(model, 1), list(model.parameters())
    if sizes.num_layers and sizes.hidden_size % WIDEST_VECTOR:
        return False
    is_plain = all(p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in parameters)
    return is_plain and [p.shape for p in parameters] == _shapes(model, sizes)


def _shapes(model: nn.Module, sizes: Sizes) -> list[tuple[int, ...]]:
    def linear(*matrices: tuple[int, int]) -> list[tuple[int, ...]]:
        return [shape for matrix in matrices for shape in (matrix, matrix[:1])]

    width, tokens, cell, mlp = sizes.hidden_size, sizes.vocabulary_size, sizes.cell_size, sizes.mlp_width
    readout = (sizes.classes, width)
    if isinstance(model, transformer.Transformer):
        attention = [(width, width)] * 4
        if model.encoding == "relative":
            attention += [(width, width)]
            attention[:0] = [(sizes.num_heads, width // sizes.num_heads)] * 2
        norm = [(width,)] * 2
        layer = [*attention, *norm, *linear((mlp, width), (width, mlp)), *norm]
        return [(width, tokens), *layer * sizes.num_layers, *linear(readout)]
    if isinstance(model, recurrent.LSTM):
        return linear((4 * width, tokens + width), readout)
    rnn = linear((width, tokens + cell), (width, width), readout)
    if isinstance(model, memory.StackRNN):
        return rnn + linear((cell, width), (3, width))
    if isinstance(model, memory.TapeRNN):
        return rnn + linear((mlp, width), (mlp, mlp), (cell, mlp), (5, width))
    return rnn
