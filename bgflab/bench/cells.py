"""The pace of a cell of Table 1, with everything that its training does."""

import pandas as pd
import torch

from bgflab.bench.baselines import PlainLoop
from bgflab.bench.throughput import CELL, TARGETS, TASK
from bgflab.bench.timing import once
from bgflab.runs.grid import describe_grid, trainer_for
from bgflab.training.data import BLOCK_STEPS


def _pace(model: str, device: torch.device, steps: int) -> dict[str, float]:
    specs = describe_grid(task=TASK, model=model, **CELL)
    trainer = trainer_for(specs, device, cuda_graphs=device.type == "cuda")
    loop, lengths = PlainLoop(specs[0], device), specs[0].protocol.lengths

    def ours() -> None:
        for _ in range(steps):
            trainer.advance()

    def plain() -> None:
        for length in lengths:
            loop.step(length)

    # The first rounds compile, capture graphs and fill caches.
    (first, _), *later = ((once(ours, device), once(plain, device)) for _ in range(3))
    stacked, baseline = pd.DataFrame(later).mean() / (steps, len(lengths))
    per_run = stacked / len(specs)
    found = {"baseline": 1e3 * baseline, "bgflab": 1e3 * per_run, "speed-up": baseline / per_run}
    return found | {"first round, s": first}


def cell_pace(device: torch.device, seconds: float) -> pd.DataFrame:
    """Milliseconds per step and run of Adam and BGF on three seeds, over all lengths, evaluations included"""
    steps = max(1, round(seconds * (BLOCK_STEPS if device.type == "cuda" else 33)))
    return pd.DataFrame([{"model": model} | _pace(model, device, steps) for model in TARGETS])
