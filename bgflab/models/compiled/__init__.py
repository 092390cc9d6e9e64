"""The four recurrent models as C++ kernels for a CPU, with the loss and the backward pass fused in.

Tests hold them equal to the readable models. Where they cannot be used, the paths in `fast` are.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from bgflab._checks import InputError
from bgflab.models import memory, recurrent
from bgflab.models.base import SequenceModel
from bgflab.models.compiled.library import kernels
from bgflab.models.registry import fast_path
from bgflab.tasks import Batch

# In the order of `cells` in unroll.cpp.
_CELLS = (recurrent.RNN, recurrent.LSTM, memory.StackRNN, memory.TapeRNN)
_MODEL_SIZES = ("cell", "hidden_size", "vocabulary_size", "classes", "cell_size", "memory_size", "mlp_width")
_BATCH_SIZES = ("examples", "input_length", "steps", "answers")
_ADDRESSES = ("tokens", "cues", "targets", "mask", "weights", "gradients", "scores")
# Below this width, more threads do not make PyTorch's matrix products faster.
_WIDTH_FOR_THREADS = 128


class _Job(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in (*_MODEL_SIZES, *_BATCH_SIZES, *_ADDRESSES))


class Runs:
    """Where each run's tensors are, in the order of the model's parameters. It keeps them alive."""

    def __init__(self, tensors: Sequence[Sequence[Tensor]]) -> None:
        self._tensors = tensors
        self.addresses = torch.tensor([[tensor.data_ptr() for tensor in run] for run in tensors])


class CompiledPath:
    def __init__(self, model: SequenceModel, library: ctypes.CDLL) -> None:
        self._model, self._run = model, library.run
        self._run.argtypes = (ctypes.POINTER(_Job), ctypes.c_void_p, ctypes.c_int64)
        self._run.restype = ctypes.c_int64
        self._scratch: dict[int, Tensor] = {}

    def scores(self, batch: Batch, weights: Runs, gradients: Runs | None = None) -> Tensor:
        """Each run's loss and accuracy (2, runs), in float64. With `gradients`, these are overwritten."""
        model, (runs, examples, length) = self._model, batch.inputs.shape
        answers = model.task.output_length(length)
        if {batch.targets.shape, batch.mask.shape} != {(len(weights.addresses), examples, answers)}:
            raise InputError(f"{model.task.name} gave targets or a mask that do not fit its inputs")
        tokens, cues = [*model.channels(batch.inputs.long()), None][:2]
        scores = torch.empty(runs, 2, dtype=torch.float64)
        targets, mask = batch.targets.long().contiguous(), batch.mask.bool().contiguous()
        rows = (tokens, cues, targets, mask, weights.addresses, gradients and gradients.addresses, scores)
        places = [(0, 0) if x is None else (x.data_ptr(), x.stride(0) * x.element_size()) for x in rows]
        steps = tokens.shape[2]
        sizes = (*self._model_sizes(steps), examples, length, steps, answers)
        jobs = [_Job(*sizes, *(start + run * stride for start, stride in places)) for run in range(runs)]

        if (threads := min(torch.get_num_threads(), runs)) == 1:
            self._work(0, jobs)
        else:
            shares = [jobs[thread::threads] for thread in range(threads)]
            list(_pool(os.getpid()).map(self._work, range(threads), shares))
        scores[:, 1] /= mask.sum(dim=(1, 2))
        return scores.T

    def _model_sizes(self, steps: int) -> tuple[int, ...]:
        model, extra = self._model, (0, 0, 0)
        if isinstance(model, memory.MemoryRNN):
            extra = (model.cell_size, model.cell_count(steps), memory.TAPE_MLP_WIDTH)
        classes, hidden_size = model.readout.weight.shape
        return _CELLS.index(type(model)), hidden_size, model.vocabulary_size, classes, *extra

    def _work(self, thread: int, jobs: Sequence[_Job]) -> None:
        for job in jobs:
            scratch = self._scratch.get(thread, torch.empty(0))
            while needed := self._run(job, scratch.data_ptr(), len(scratch)):
                if needed < 0:
                    raise InputError(f"{self._model.task.name} gave a token outside its alphabet")
                scratch = self._scratch[thread] = torch.empty(needed, dtype=torch.uint8)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="bgflab")


def compiled_path(model: nn.Module, runs: int = 1) -> CompiledPath | None:
    """The kernels for a stack of such models, if they apply and are the faster choice."""
    if type(model) not in _CELLS or not fast_path(model):
        return None
    assert isinstance(model, SequenceModel)
    is_plain = all(p.is_cpu and p.dtype == torch.float32 and p.is_contiguous() for p in model.parameters())
    if not is_plain or [p.shape for p in model.parameters()] != _shapes(model):
        return None
    # The kernels give a run one thread, where PyTorch can split its products among many.
    if model.readout.in_features >= _WIDTH_FOR_THREADS and torch.get_num_threads() > 2 * runs:
        return None
    return CompiledPath(model, library) if (library := kernels()) else None


def _shapes(model: SequenceModel) -> list[tuple[int, ...]]:
    """What the kernels take the parameters to be. They would read past the end of any that a user resized."""
    (classes, hidden), tokens = model.readout.weight.shape, model.vocabulary_size
    cell, mlp = getattr(model, "cell_size", 0), memory.TAPE_MLP_WIDTH
    rnn = [(hidden, tokens + cell), (hidden, hidden), (classes, hidden)]
    layers = (
        rnn,
        [(4 * hidden, tokens + hidden), (classes, hidden)],
        [*rnn, (cell, hidden), (3, hidden)],
        [*rnn, (mlp, hidden), (mlp, mlp), (cell, mlp), (5, hidden)],
    )
    return [shape for matrix in layers[_CELLS.index(type(model))] for shape in (matrix, matrix[:1])]
