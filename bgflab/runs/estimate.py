"""How long a plan would take on this machine, from timing a few steps."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from bgflab.runs.plan import Plan
from bgflab.training.curriculum.spec import CurriculumSpec
from bgflab.training.curriculum.trainer import CurriculumTrainer
from bgflab.training.data import moved, sample_per_run
from bgflab.training.devices import single_threaded, synchronize
from bgflab.training.packing import effort_per_step
from bgflab.training.randomness import Stream
from bgflab.training.spec import RunSpec
from bgflab.training.trainer import Trainer


def seconds_per_stack(plan: Plan, device: torch.device) -> list[float]:
    """For each unfinished stack, training and evaluation but no measurements.

    One stack is timed for each kind of model, and the others are scaled from it by their arithmetic.
    """
    kinds: dict[Hashable, list[tuple[list[RunSpec], int]]] = defaultdict(list)
    for members in plan.packs:
        if (work := plan.next_work(members)) and not work.is_trained:
            specs = [plan.specs[key] for key in work.run_ids]
            first = specs[0]
            kind = (first.architecture, first.model_options, first.method.updater, first.protocol.batch_size)
            steps = first.protocol.steps - (work.checkpoint_step or 0)
            if isinstance(first, CurriculumSpec):
                # Only the last phase is taken once per run.
                steps += (len(specs) - 1) * min(steps, first.protocol.hidden_single_steps)
                specs = [first]
            kinds[kind].append((specs, steps))

    def effort(specs: Sequence[RunSpec]) -> float:
        return sum(map(effort_per_step, specs))

    estimates = []
    for stacks in kinds.values():
        typical = sorted((specs for specs, _ in stacks), key=effort)[len(stacks) // 2]
        with single_threaded():
            rate = _seconds_per_step(typical, device) / effort(typical)
        estimates += [rate * effort(specs) * steps for specs, steps in stacks]
    return estimates


def _best_of_two(action: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(2):
        start = time.perf_counter()
        action()
        synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


@torch.no_grad()
def _seconds_per_step(specs: Sequence[RunSpec], device: torch.device) -> float:
    if isinstance(specs[0], CurriculumSpec):
        # Without evaluations, whose cost depends on how well the model writes.
        return _best_of_two(CurriculumTrainer([specs[0]], device).advance, device)
    trainer = Trainer(specs, device)
    protocol = trainer.protocol

    def timed(action: Any, examples: int, length: int) -> float:
        batch = moved(sample_per_run(trainer.task, examples, length, trainer.seeds, Stream.DATA), device)
        return _best_of_two(lambda: action(batch), device)

    def step(batch: Any) -> None:
        trainer.updater.compute_gradients(batch, 0)
        trainer.updater.update(batch, 0)

    examples = min(protocol.test_examples, 32)
    evaluation = (
        timed(trainer.stack.score, examples, protocol.test_length) * protocol.test_examples / examples
    )
    training = timed(step, protocol.batch_size, (protocol.train_length + 1) // 2)
    return training + evaluation / min(protocol.eval_every, protocol.steps)
