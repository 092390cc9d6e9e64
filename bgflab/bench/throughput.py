"""The cost of sampling, of a training step and of a whole run."""

import functools
from collections.abc import Callable
from typing import Any

import pandas as pd
import torch

from bgflab import tasks
from bgflab.bench.baselines import PlainLoop
from bgflab.bench.timing import matrix_rate, once, seconds_per_call
from bgflab.models.registry import fast_path
from bgflab.runs.grid import describe, describe_grid
from bgflab.runs.train import train
from bgflab.training.data import BLOCK_STEPS, TrainingData
from bgflab.training.lengths import LengthTrainer
from bgflab.training.methods.adam import StackedAdam
from bgflab.training.spec import RunSpec

TASK, LENGTH, STACKED = "missing_duplicate", 20, 12
CELL: dict[str, Any] = {"optimizer": ["adam", "bgf"], "seed": range(3)}
SMALL_RECURRENT = {"hidden_size": 64, "batch_size": 32}
SMALL_TRANSFORMER = {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "batch_size": 32}

# The speed-up over the baseline that one CPU thread should reach: at the paper's size, and small and stacked.
TARGETS = {
    "rnn": (1.5, 4.0),
    "lstm": (1.4, 1.5),
    "stack_rnn": (1.7, 8.0),
    "tape_rnn": (1.6, 6.0),
    "transformer_none": (1.2, 1.3),
}
# At the paper's size, the most that one CPU thread should take over the floor.
RECURRENT_LIMIT, TRANSFORMER_LIMIT = 1.25, 1.5


def training_steps(device: torch.device, seconds: float) -> pd.DataFrame:
    """Milliseconds per training step and run, on Missing Duplicate at length 20"""
    rate, rows = matrix_rate(device, seconds), []
    # A GPU is timed on one run, and on a cell of Table 1.
    stacks = [(False, {}), (False, CELL) if device.type == "cuda" else (True, {"seed": range(STACKED)})]
    for is_small, stack in stacks:
        for model, targets in TARGETS.items():
            is_transformer = model.startswith("transformer")
            small = SMALL_TRANSFORMER if is_transformer else SMALL_RECURRENT
            specs = describe_grid(task=TASK, model=model, **stack, **(small if is_small else {}))
            row: dict[str, Any] = {
                "size": "small" if is_small else "paper",
                "model": model,
                "runs": len(specs),
            }
            row |= _compare(specs, device, seconds, rate)
            if device.type == "cpu":
                row["target speed-up"] = targets[is_small]
                if not is_small:
                    row["target over floor"] = TRANSFORMER_LIMIT if is_transformer else RECURRENT_LIMIT
            rows.append(row)
    return pd.DataFrame(rows)


def trained_steps(device: torch.device, seconds: float) -> pd.DataFrame:
    """The same at the paper's size, with the weights after some training, when more ReLUs are silent"""
    rate, steps, rows = matrix_rate(device, seconds), max(1, round(1_000 * seconds)), []
    for model in ("rnn", "stack_rnn", "tape_rnn"):
        specs = describe_grid(task=TASK, model=model)
        rows.append({"model": model, "after steps": steps} | _compare(specs, device, seconds, rate, steps))
    return pd.DataFrame(rows)


def _compare(
    specs: list[RunSpec], device: torch.device, seconds: float, rate: float, trained_for: int = 0
) -> dict[str, Any]:
    trainers = [LengthTrainer(specs, device, cuda_graphs=device.type == "cuda") for _ in range(2)]
    for _ in range(trained_for):
        trainers[0].advance()
    trainers[1].stack.may_round = True
    if device.type == "cuda":
        trainers.append(LengthTrainer(specs, device, cuda_graphs=False))
    for trainer in trainers[1:]:
        trainer.stack.weights.copy_(trainers[0].stack.weights)
    baseline = functools.partial(PlainLoop(specs[0], device).step, LENGTH)
    plain, *ours = seconds_per_call([baseline, *map(_stepper, trainers)], device, seconds)
    # Batches are drawn many steps ahead, so their cost is taken over a whole block.
    drawing = (
        once(lambda: [trainers[0].data.batch(step) for step in range(BLOCK_STEPS)], device) / BLOCK_STEPS
    )
    ours = [(time + drawing) / len(specs) for time in ours]

    fast = fast_path(trainers[0].stack.models[0])
    assert fast is not None
    floor = 3 * fast.multiplications_per_example(LENGTH) * specs[0].protocol.batch_size / rate
    row = {
        "baseline": 1e3 * plain,
        "bgflab": 1e3 * ours[0],
        "floor": 1e3 * floor,
        "over floor": ours[0] / floor,
        "speed-up": plain / ours[0],
    }
    others = ("in bf16", "no graphs")
    return row | {name: 1e3 * time for name, time in zip(others, ours[1:], strict=False)}


def _stepper(trainer: LengthTrainer) -> Callable[[], None]:
    """Real steps at one length, past BGF's warm-up and without evaluations."""
    # The time depends on the weights, so they must stay as they are.
    assert isinstance(trainer.updater, StackedAdam)
    trainer.updater.lr.zero_()
    protocol = trainer.protocol
    data = TrainingData(
        trainer.task, trainer.seeds, protocol.batch_size, range(LENGTH, LENGTH + 1), 0, trainer.stack.device
    )
    batches = [data.batch(step) for step in range(BLOCK_STEPS)]
    trainer.protocol = protocol.model_copy(update={"steps": 10**8, "eval_every": 10**8})
    trainer.taken = 100
    return lambda: trainer.learn_from(batches[trainer.step % BLOCK_STEPS])


def whole_runs(device: torch.device, seconds: float) -> pd.DataFrame:
    """Seconds for `train` at the paper's size, evaluations included, and for a bare loop without any"""
    steps, rows = max(2, round(100 * seconds)), []
    for model in ("rnn", "lstm"):
        spec = describe(task=TASK, model=model, steps=steps)
        data = LengthTrainer([spec], device).data
        lengths = [data.batch(step).inputs.shape[2] for step in range(steps)]

        def bare(spec: RunSpec = spec, lengths: list[int] = lengths) -> None:
            loop = PlainLoop(spec, device)
            for length in lengths:
                loop.step(length)

        ours = functools.partial(train, TASK, model, steps=steps, device=device, progress=False)
        rounds = [(once(bare, device), once(ours, device)) for _ in range(3)]
        plain, whole = pd.DataFrame(rounds).median()
        rows.append(
            {"model": model, "steps": steps, "baseline": plain, "bgflab": whole, "speed-up": plain / whole}
        )
    return pd.DataFrame(rows).assign(target=1.6)


def sampling(device: torch.device, seconds: float) -> pd.DataFrame:
    """Milliseconds to sample 128 examples of length 40: alone, and 12 batches at once as in training"""
    rows = []
    for task in map(tasks.get, tasks.names()):
        draws: list[Any] = [functools.partial(task.sample, 128 * batches, 40) for batches in (1, 12)]
        alone, together = seconds_per_call(draws, torch.device("cpu"), seconds / 10)
        rows.append({"task": task.name, "alone": 1e3 * alone, "amortised": 1e3 * together / 12, "limit": 1.0})
    return pd.DataFrame(rows)
