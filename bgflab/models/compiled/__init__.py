"""The models as C++ kernels for a CPU, with the loss and the backward pass fused in.

Tests hold them equal to the readable models. Where they cannot be used, the paths in `fast` are.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from bgflab._checks import InputError
from bgflab.models.base import SequenceModel
from bgflab.models.compiled.description import (
    WIDEST_VECTOR,
    fits_the_kernels,
    position_table,
    randomness,
    sizes_of,
)
from bgflab.models.compiled.job import Job, Runner
from bgflab.models.compiled.library import kernels
from bgflab.models.compiled.threads import each_run
from bgflab.models.fast.transformer import dropped_values
from bgflab.models.registry import fast_path
from bgflab.models.transformer import Transformer
from bgflab.tasks import Batch

# For models with fewer weights, more threads hardly speed up PyTorch.
WEIGHTS_FOR_THREADS = 50_000


class Runs:
    """Where each run's tensors are. It keeps them alive."""

    def __init__(self, tensors: Sequence[Sequence[Tensor]]) -> None:
        self._tensors = tensors
        self.addresses = torch.tensor([[tensor.data_ptr() for tensor in run] for run in tensors])


class CompiledPath:
    def __init__(self, model: SequenceModel, library: ctypes.CDLL) -> None:
        self._model, self._runner = model, Runner(library, model.task.name)

    def scores(
        self,
        batch: Batch,
        weights: Runs,
        gradients: Runs | None = None,
        noise: Sequence[Tensor] = (),
        guesses: Tensor | None = None,
        may_round: bool = False,
    ) -> Tensor:
        """Each run's loss and accuracy (2, runs), in float64. With `gradients`, these are overwritten.

        Both are in the order of the model's parameters. `noise` is what the model's fast path draws.
        `guesses`, contiguous and like the targets, is filled with the model's answers.
        """
        model, (runs, examples, length) = self._model, batch.inputs.shape
        answers = model.task.output_length(length)
        if {batch.targets.shape, batch.mask.shape} != {(len(weights.addresses), examples, answers)}:
            raise InputError(f"{model.task.name} gave targets or a mask that do not fit its inputs")
        tokens, *cues = model.channels(batch.inputs.long())
        steps = tokens.shape[2]
        positions, draws = randomness(model, steps, noise)
        mask, table = batch.mask.bool().contiguous(), position_table(model, steps, positions)
        scores = torch.empty(runs, 2, dtype=torch.float64)
        by_run = (
            tokens,
            cues[0] if cues else None,
            batch.targets.long().contiguous(),
            mask,
            weights.addresses,
            gradients.addresses if gradients else None,
            draws,
            None if table is None else table.expand(runs, -1, -1),
            None if positions is None else pad(positions.float(), (0, WIDEST_VECTOR)).expand(runs, -1),
            scores,
        )
        places = [(0, 0) if x is None else (x.data_ptr(), x.stride(0) * x.element_size()) for x in by_run]
        sizes = (*sizes_of(model, steps), examples, length, steps, answers)
        dropped = dropped_values(model) if isinstance(model, Transformer) else 0
        jobs = [
            Job(
                *sizes,
                *(start + run * stride for start, stride in places),
                may_round=may_round,
                dropped=dropped,
            )
            for run in range(runs)
        ]

        for job, row in zip(jobs, () if guesses is None else guesses, strict=False):
            job.guesses = row.data_ptr()

        each_run(runs, lambda thread, run: self._runner.work(jobs[run], thread))
        scores[:, 1] /= mask.sum(dim=(1, 2))
        return scores.T


def kernels_if_faster(model: torch.nn.Module, runs: int) -> ctypes.CDLL | None:
    # The kernels give a run one thread, where PyTorch can split its products among many.
    is_large = sum(parameter.numel() for parameter in model.parameters()) > WEIGHTS_FOR_THREADS
    return None if is_large and torch.get_num_threads() > 2 * runs else kernels()


def compiled_path(model: Any, runs: int = 1) -> CompiledPath | None:
    """The kernels for a stack of such models, if they apply and are the faster choice."""
    if not fast_path(model) or not fits_the_kernels(model):
        return None
    return CompiledPath(model, library) if (library := kernels_if_faster(model, runs)) else None
