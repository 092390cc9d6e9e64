"""One call of the kernels."""

import ctypes
from collections import defaultdict

import torch
from torch import Tensor

from bgflab._checks import InputError
from bgflab.models.compiled.description import Sizes

_BATCH_SIZES = ("examples", "input_length", "steps", "answers")
_ADDRESSES = (
    *("tokens", "cues", "targets", "mask", "weights", "gradients"),
    *("draws", "sinusoids", "positions", "scores"),
)
_FOR_SUDOKU = ("cells", "given", "answer_gap")


class Job(ctypes.Structure):
    """Mirrors `Job` in job.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *Sizes._fields,
            *_BATCH_SIZES,
            *_ADDRESSES,
            *_FOR_SUDOKU,
            "guesses",
            "may_round",
            "dropped",
        )
    )


class Runner:
    """Keeps each thread's scratch memory between calls."""

    def __init__(self, library: ctypes.CDLL, task_name: str) -> None:
        self._run, self._task_name = library.run, task_name
        self._run.argtypes = (ctypes.POINTER(Job), ctypes.c_void_p, ctypes.c_int64)
        self._run.restype = ctypes.c_int64
        self._scratch: dict[int, Tensor] = defaultdict(lambda: torch.empty(0))

    def work(self, job: Job, thread: int = 0) -> None:
        scratch = self._scratch[thread]
        while needed := self._run(job, scratch.data_ptr(), len(scratch)):
            if needed < 0:
                raise InputError(f"{self._task_name} gave a token outside its alphabet")
            scratch = self._scratch[thread] = torch.empty(needed, dtype=torch.uint8)
