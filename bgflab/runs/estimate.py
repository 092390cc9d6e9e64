"""How long a plan would take on this machine, from timing a few steps."""

import functools
import time
from collections.abc import Callable, Hashable, Sequence

import loky
import torch

from bgflab.runs.grid import trainer_for
from bgflab.runs.plan import Plan
from bgflab.tasks import Batch
from bgflab.training.data import BLOCK_STEPS, moved, sample_per_run
from bgflab.training.devices import single_threaded, synchronize
from bgflab.training.lengths import LengthTrainer
from bgflab.training.randomness import Stream
from bgflab.training.spec import RunSpec

_TIMED_TEST_EXAMPLES = 32


def seconds_per_stack(
    plan: Plan, device: torch.device, cuda_graphs: bool = False
) -> dict[tuple[str, ...], float]:
    """For the runs of each unfinished stack: sampling, training and evaluation, but no measurements.

    One stack of each shape is timed. Nothing is scaled by its arithmetic, since on a GPU, and for small
    models anywhere, time goes mostly into launching operations.
    """
    samples: dict[Hashable, list[RunSpec]] = {}
    stacks: dict[tuple[str, ...], tuple[Hashable, int]] = {}
    for members in plan.packs:
        if (work := plan.next_work(members)) and not work.is_trained:
            specs = [plan.specs[key] for key in work.run_ids]
            first = specs[0]
            steps = first.protocol.steps - (work.checkpoint_step or plan.starts(work)[0])
            if first.own_steps:
                steps += (len(specs) - 1) * min(steps, first.own_steps)
                specs = [first]
            samples.setdefault(shape := _shape(specs), specs)
            stacks[work.run_ids] = shape, steps

    timing = functools.partial(_seconds_per_step_of_each, list(samples.values()), device, cuda_graphs)
    if device.type == "cuda":
        # A process keeps its CUDA context for life, which would lock the workers out of an exclusive GPU.
        with loky.ProcessPoolExecutor(1) as pool:
            found = pool.submit(timing).result()
    else:
        found = timing()
    rates = dict(zip(samples, found, strict=True))
    return {members: rates[shape] * steps for members, (shape, steps) in stacks.items()}


def _shape(specs: Sequence[RunSpec]) -> Hashable:
    """Equal for stacks whose steps take about as long."""
    first, protocol = specs[0], specs[0].protocol
    model = (
        first.architecture,
        first.model_options,
        first.method.updater,
        len(specs),
        protocol.examples_per_step,
    )
    if not first.has_lengths:
        return model
    # Lengths that differ by a token or two cost the same.
    answers = round(2 * first.task.output_length(protocol.train_length) / protocol.train_length)
    tests = (protocol.test_length, protocol.test_examples, min(protocol.eval_every, protocol.steps))
    return model, protocol.lengths, protocol.answers, answers, tests


def _best_time(action: Callable[[], object], device: torch.device) -> float:
    times = []
    # On a GPU, the first calls capture graphs.
    for _ in range(5 if device.type == "cuda" else 2):
        start = time.perf_counter()
        action()
        synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def _seconds_per_step_of_each(
    stacks: Sequence[Sequence[RunSpec]], device: torch.device, cuda_graphs: bool
) -> list[float]:
    with single_threaded():
        return [_seconds_per_step(specs, device, cuda_graphs) for specs in stacks]


@torch.no_grad()
def _seconds_per_step(specs: Sequence[RunSpec], device: torch.device, cuda_graphs: bool) -> float:
    trainer = trainer_for(specs, device, cuda_graphs)
    if not isinstance(trainer, LengthTrainer):
        # Without evaluations, whose cost depends on how well the model writes.
        return _best_time(trainer.advance, device)
    protocol = trainer.protocol
    length = (protocol.min_length + protocol.train_length) // 2

    def drawn(examples: int, length: int) -> Batch:
        return moved(sample_per_run(trainer.task, examples, length, trainer.seeds, Stream.DATA), device)

    # A GPU scores many examples in the time of a few.
    examples = min(protocol.test_examples, _TIMED_TEST_EXAMPLES if device.type == "cpu" else 10**4)
    batch, test = drawn(protocol.examples_per_step, length), drawn(examples, protocol.test_length)

    def step() -> None:
        trainer.updater.compute_gradients(batch, protocol.steps - 1)
        trainer.updater.update(batch, protocol.steps - 1)

    together = max(1, min(BLOCK_STEPS // protocol.train_length, 12))
    sampling = _best_time(lambda: drawn(together * protocol.examples_per_step, length), device) / together
    evaluation = _best_time(lambda: trainer.stack.score(test), device) * protocol.test_examples / examples
    return sampling + _best_time(step, device) + evaluation / min(protocol.eval_every, protocol.steps)
