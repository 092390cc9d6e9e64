"""The batches that a stack of runs sees. Each has a leading axis with one row per run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from bgflab.tasks import Batch, Task
from bgflab.training.randomness import Stream, generator
from bgflab.training.scoring import parts_of

# Batches of one length are drawn together for this many steps ahead. Stored results depend on it.
BLOCK_STEPS = 500
_STEPS_PER_EARLY_DRAW = 12


def sample_per_run(
    task: Task, examples: int, length: int, seeds: Sequence[int], stream: Stream, *place: int
) -> Batch:
    """Runs with the same seed get the same examples."""
    by_seed = {
        seed: task.sample(examples, length, generator(seed, stream, length, *place)) for seed in set(seeds)
    }
    return by_seed[seeds[0]].like(map(torch.stack, zip(*(by_seed[seed] for seed in seeds), strict=True)))


def moved(batch: Batch, device: torch.device) -> Batch:
    if device.type != "cuda":
        return batch.like(part.to(device) for part in batch)
    return batch.like(part.pin_memory().to(device, non_blocking=True) for part in batch)


class _Block(NamedTuple):
    number: int
    lengths: list[int]
    ready: dict[int, Batch]
    """By the step within the block."""
    to_draw_early: Iterator[int]


class TrainingData:
    """A step's batch is a function of the seeds and the step alone, so resuming needs no saved state."""

    def __init__(
        self,
        task: Task,
        seeds: Sequence[int],
        batch_size: int,
        lengths: range,
        length_seed: int,
        device: torch.device,
    ) -> None:
        self._task, self._seeds, self._batch_size, self._device = task, seeds, batch_size, device
        self._range, self._length_seed = lengths, length_seed
        self._blocks: dict[int, _Block] = {}

    def batch(self, step: int, lengths: range | None = None) -> Batch:
        """With `lengths`, it is the batch of a run that had those from the start."""
        if lengths and lengths != self._range:
            self._range, self._blocks = lengths, {}
        index, offset = divmod(step, BLOCK_STEPS)
        if not offset or index not in self._blocks:
            self._blocks = {index: self._block(index)}
        block = self._blocks[index]
        if offset not in block.ready:
            self._draw_all_of_length(block, block.lengths[offset])
        # Most lengths come early in their block. Drawn a few at a time before it, they keep no GPU waiting.
        if self._device.type == "cuda" and offset % _STEPS_PER_EARLY_DRAW == 1:
            following = self._blocks[index + 1] = self._block(index + 1)
            if (length := next(following.to_draw_early, None)) is not None:
                self._draw_all_of_length(following, length)
        return block.ready.pop(offset)

    def _block(self, index: int) -> _Block:
        if index in self._blocks:
            return self._blocks[index]
        source = generator(self._length_seed, Stream.LENGTHS, index)
        drawn = torch.randint(self._range.start, self._range.stop, (BLOCK_STEPS,), generator=source).tolist()
        return _Block(index, drawn, {}, iter(dict.fromkeys(drawn)))

    def _draw_all_of_length(self, block: _Block, length: int) -> None:
        offsets = [offset for offset, drawn in enumerate(block.lengths) if drawn == length]
        examples = len(offsets) * self._batch_size
        together = sample_per_run(self._task, examples, length, self._seeds, Stream.DATA, block.number)
        block.ready.update(
            zip(offsets, parts_of(moved(together, self._device), self._batch_size), strict=True)
        )
