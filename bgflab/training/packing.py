"""Decides which runs train together, and refuses runs that cannot fit in memory."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from bgflab._checks import InputError
from bgflab.models.registry import fast_path
from bgflab.optim._validation import free_bytes
from bgflab.sudoku.language import HIDDEN_SINGLE, text_length
from bgflab.training.curriculum.spec import CurriculumSpec
from bgflab.training.data import BLOCK_STEPS
from bgflab.training.spec import RunSpec


class _Limits(NamedTuple):
    runs: int
    multiplications: float
    """Per step. Beyond this the device is busy anyway, and a larger stack only takes more memory."""
    bytes: float


# Constants, so that a stack's membership never depends on the machine's state.
_LIMITS = {"cpu": _Limits(12, 4e8, 2e9), "cuda": _Limits(64, 3e10, 8e9)}


class Cost(NamedTuple):
    multiplications: int
    """In one forward pass at the middle training length."""
    bytes: int


_MODEL_COSTS: dict[Hashable, tuple[int, ...]] = {}


def _model_cost(spec: RunSpec) -> tuple[int, ...]:
    """Weights; and per example, multiplications and the floats needed to train and to test."""
    train, test = spec.protocol.train_length, spec.protocol.test_length
    if spec.architecture.fingerprint:
        # A user's model is not built twice just to size it.
        return 0, 100_000 * train, 0, 0
    if (key := (spec.architecture, spec.model_options, spec.task_key, train, test)) not in _MODEL_COSTS:
        with torch.device("meta"):
            model = spec.architecture.build(spec.task, spec.model_options, None)
        weights = sum(parameter.numel() for parameter in model.parameters())
        if (fast := fast_path(model)) is None:
            return _MODEL_COSTS.setdefault(key, (weights, weights * (train + 1) // 2, 0, 0))
        _MODEL_COSTS[key] = (
            weights,
            fast.multiplications_per_example((train + 1) // 2),
            fast.floats_per_example(train, training=True),
            fast.floats_per_example(test, training=False),
        )
    return _MODEL_COSTS[key]


def _curriculum_cost(spec: CurriculumSpec) -> Cost:
    options: Any = spec.model_options
    width, wide = options.hidden_size, options.feed_forward
    tokens = spec.protocol.batch_size * (spec.size**2 + text_length(spec.size, HIDDEN_SINGLE))
    weights = options.num_layers * width * (4 * width + 2 * wide)
    kept = options.num_layers * tokens * (10 * width + 2 * wide)
    return Cost(weights * tokens, 4 * (weights * spec.method.updater.weight_copies(spec) + kept))


def cost(spec: RunSpec) -> Cost:
    if isinstance(spec, CurriculumSpec):
        return _curriculum_cost(spec)
    protocol = spec.protocol
    weights, multiplications, training_floats, test_floats = _model_cost(spec)

    def example_bytes(length: int) -> int:
        return 8 * length + 9 * spec.task.output_length(length)

    data = BLOCK_STEPS * protocol.batch_size * example_bytes((protocol.train_length + 1) // 2)
    data += protocol.test_examples * example_bytes(protocol.test_length)
    state = weights * spec.method.updater.weight_copies(spec)
    floats = state + max(training_floats * protocol.batch_size, test_floats)
    return Cost(multiplications * protocol.batch_size, 4 * floats + data)


def effort_per_step(spec: RunSpec) -> float:
    """Roughly proportional to time: the arithmetic, and an allowance for everything else."""
    return cost(spec).multiplications + 1e6


def effort(spec: RunSpec) -> float:
    return effort_per_step(spec) * spec.protocol.steps


def gains_from_threads(stack: Sequence[RunSpec]) -> bool:
    """For a small stack, more CPU threads only wait for each other, and very long on a busy machine."""
    return stack[0].has_own_parts or sum(cost(spec).multiplications for spec in stack) > 5e7


def require_room(specs: Iterable[RunSpec], device: torch.device, for_workers: bool) -> None:
    largest = max(specs, key=lambda spec: cost(spec).bytes)
    # Asking what is free opens a CUDA context, which would lock the workers out of an exclusive GPU.
    is_remote = for_workers and device.type == "cuda"
    free = (
        torch.cuda.get_device_properties(device.index or 0).total_memory if is_remote else free_bytes(device)
    )
    if (needed := cost(largest).bytes) > free:
        raise InputError(
            f"{largest} needs about {needed / 1e9:,.1f} GB on {device}, where {free / 1e9:,.1f} GB are free; "
            "lower its hidden_size, batch_size, lengths or window, or use ema"
        )


def pack(specs: Iterable[RunSpec], device_type: str, max_size: int | None = None) -> list[list[RunSpec]]:
    """Stacks of near-equal size, in the order in which their first runs were given."""
    groups: dict[Hashable, list[RunSpec]] = {}
    for spec in specs:
        groups.setdefault(spec.stack_key, []).append(spec)
    limits, stacks = _LIMITS[device_type], []
    for group in groups.values():
        multiplications, size = (max(column) for column in zip(*map(cost, group), strict=True))
        fitting = min(limits.runs, limits.multiplications // multiplications, limits.bytes // size)
        if isinstance(group[0], CurriculumSpec):
            fitting = len(group)  # They take turns with one model.
        count = -(-len(group) // (max_size or max(1, int(fitting))))
        stacks += [group[len(group) * i // count : len(group) * (i + 1) // count] for i in range(count)]
    return stacks
