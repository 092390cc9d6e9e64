"""A step of the Sudoku curriculum, beside its floor and the making of its examples."""

import functools

import pandas as pd
import torch

from bgflab.bench.timing import matrix_rate, seconds_per_call
from bgflab.runs.grid import describe
from bgflab.sudoku.language import HIDDEN_SINGLE, SKILLS, answer_places
from bgflab.sudoku.model import SudokuOptions
from bgflab.sudoku.spec import CurriculumSpec
from bgflab.sudoku.trainer import BLOCK_STEPS, CurriculumTrainer
from bgflab.training.data import moved, sample_per_run
from bgflab.training.randomness import Stream

_SMALL = {"board_size": 4, "hidden_size": 48, "feed_forward": 128, "batch_size": 64}
_WINNER = {"hidden_size": 252, "share_digits": True, "separate_board": True}
_SIZES = {"small": _SMALL, "paper's baseline": {}, "paper's winner on 4×4": _WINNER | {"board_size": 4}}


def sudoku_steps(device: torch.device, seconds: float) -> pd.DataFrame:
    """Milliseconds per Sudoku step in Hidden Single, and the largest share that a skill's examples add"""
    rate, rows = matrix_rate(device, seconds), []
    for size, settings in _SIZES.items():
        spec = describe(task="sudoku", optimizer="adam", **settings)
        assert isinstance(spec, CurriculumSpec)
        trainer = CurriculumTrainer([spec], device)
        times = [_times(trainer, phase, device, seconds / 3) for phase in range(len(SKILLS))]
        step, _ = times[-1]
        floor = 3 * _multiplications(trainer.stack.model.options) * spec.protocol.batch_size / rate
        share = max(examples / training for training, examples in times)
        trainer.stack.may_round = True
        rounded, _ = _times(trainer, len(SKILLS) - 1, device, seconds / 3)
        rows.append((size, 1e3 * step, 1e3 * floor, step / floor, 1e3 * rounded, share))
    return pd.DataFrame(rows, columns=["size", "bgflab", "floor", "over floor", "in bf16", "examples"])


def _multiplications(options: SudokuOptions) -> int:
    """In the dense layers, for one Hidden Single text. The last layer has queries only for the answers."""
    width, size = options.hidden_size, options.board_size
    states = options.longest_text + size**2 * (not options.separate_board)
    whole = states * (options.num_layers - 1) + len(answer_places(size, HIDDEN_SINGLE))
    return 2 * width * (states * options.num_layers * width + whole * (width + options.feed_forward))


@torch.no_grad()
def _times(
    trainer: CurriculumTrainer, phase: int, device: torch.device, seconds: float
) -> tuple[float, float]:
    task, size = trainer.specs[0].task_of_phase(phase), trainer.protocol.batch_size
    batch = moved(sample_per_run(task, size, 1, [0], Stream.DATA), device)

    def step() -> None:
        trainer.updater.compute_gradients(batch, 0)
        trainer.updater.update(batch, 0)

    draw = functools.partial(task.sample, BLOCK_STEPS * size, 1)
    training, block = seconds_per_call([step, draw], device, seconds)
    return training, block / BLOCK_STEPS
