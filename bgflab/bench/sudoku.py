"""A step of the Sudoku curriculum, and the share of it that goes into making examples."""

import functools

import pandas as pd
import torch

from bgflab.bench.timing import seconds_per_call
from bgflab.runs.grid import describe
from bgflab.sudoku.language import SKILLS
from bgflab.sudoku.spec import CurriculumSpec
from bgflab.sudoku.trainer import BLOCK_STEPS, CurriculumTrainer
from bgflab.training.data import moved, sample_per_run
from bgflab.training.randomness import Stream

_SMALL = {"board_size": 4, "hidden_size": 48, "feed_forward": 128, "batch_size": 64}
_SIZES = {"small, separate board": _SMALL | {"separate_board": True}, "small": _SMALL, "paper's baseline": {}}


def sudoku_steps(device: torch.device, seconds: float) -> pd.DataFrame:
    """Milliseconds per Sudoku step, for the skill whose examples take the largest share"""
    rows = []
    for size, settings in _SIZES.items():
        spec = describe(task="sudoku", optimizer="adam", **settings)
        assert isinstance(spec, CurriculumSpec)
        trainer = CurriculumTrainer([spec], device)
        found = [_times(trainer, phase, device, seconds / 3) for phase in range(len(SKILLS))]
        skill, training, examples = max(found, key=lambda each: each[2] / each[1])
        rows.append((size, skill, 1e3 * training, 1e3 * examples, examples / training))
    return pd.DataFrame(rows, columns=["size", "skill", "training", "examples", "share"]).assign(limit=0.1)


@torch.no_grad()
def _times(
    trainer: CurriculumTrainer, phase: int, device: torch.device, seconds: float
) -> tuple[str, float, float]:
    task, size = trainer.specs[0].task_of_phase(phase), trainer.protocol.batch_size
    batch = moved(sample_per_run(task, size, 1, [0], Stream.DATA), device)

    def step() -> None:
        trainer.updater.compute_gradients(batch, 0)
        trainer.updater.update(batch, 0)

    draw = functools.partial(task.sample, BLOCK_STEPS * size, 1)
    training, block = seconds_per_call([step, draw], device, seconds)
    return task.skill, training, block / BLOCK_STEPS
