"""Shares a stack's runs among as many threads as PyTorch may use."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch


def each_run(runs: int, action: Callable[[int, int], object], in_threads: bool = True) -> None:
    """Calls action(thread, run)."""
    threads = min(torch.get_num_threads(), runs) if in_threads else 1

    def work(thread: int) -> None:
        for run in range(thread, runs, threads):
            action(thread, run)

    if threads == 1:
        work(0)
    else:
        list(_pool(os.getpid()).map(work, range(threads)))


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="bgflab")
