"""Speed and memory, measured beside plain PyTorch in the same run."""

from collections.abc import Callable

import pandas as pd
import torch

from bgflab._checks import Registry
from bgflab.bench import cells, launches, limits, optimizers, sudoku, throughput

Part = Callable[[torch.device, float], pd.DataFrame]
"""Takes the device and the seconds to spend on each timing. Its docstring is the table's title."""

PARTS = Registry[Part]("benchmark")
PARTS.add("steps", throughput.training_steps)
PARTS.add("trained", throughput.trained_steps)
PARTS.add("train", throughput.whole_runs)
PARTS.add("cells", cells.cell_pace)
PARTS.add("kernels", launches.kernel_counts)
PARTS.add("optimizer", optimizers.optimizer_steps)
PARTS.add("tasks", throughput.sampling)
PARTS.add("sudoku", sudoku.sudoku_steps)
PARTS.add("memory", limits.memory)
PARTS.add("lengths", limits.long_inputs)
PARTS.add("store", limits.store_loading)
