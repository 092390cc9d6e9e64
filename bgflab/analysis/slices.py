"""The loss along a straight line through a model's weights."""

from collections.abc import Sequence
from statistics import fmean

import pandas as pd
import torch
from torch import Tensor, nn

from bgflab.tasks import Task
from bgflab.training.copying import copy_of
from bgflab.training.data import moved, sample_per_run
from bgflab.training.randomness import Stream, generator
from bgflab.training.scoring import score_model

_TRAINING_LENGTHS, _EXAMPLES = 4, 64


def random_direction(model: nn.Module, source: torch.Generator) -> list[Tensor]:
    """Each unit's row is as long as its weights, so that the units' scales do not matter. Biases stay put."""
    direction = []
    for weight in model.parameters():
        draw = torch.randn(weight.shape, generator=source).to(weight)
        lengths = weight.detach().norm(dim=-1, keepdim=True) / draw.norm(dim=-1, keepdim=True)
        direction.append(draw * lengths * (weight.ndim > 1))
    return direction


@torch.no_grad()
def loss_slice(
    model: nn.Module, task: Task, distances: Sequence[float], train_length: int, test_length: int, seed: int
) -> pd.DataFrame:
    """At each distance, the loss on a few evenly spaced training lengths and the test length's accuracy."""
    lengths = [-(-train_length * part // _TRAINING_LENGTHS) for part in range(1, _TRAINING_LENGTHS + 1)]
    device = next(model.parameters()).device
    *training, test = (
        moved(sample_per_run(task, _EXAMPLES, length, [seed], Stream.MEASUREMENT), device)
        for length in (*lengths, test_length)
    )
    direction, shifted = random_direction(model, generator(seed, Stream.MEASUREMENT)), copy_of(model)
    rows = []
    for distance in distances:
        for target, weight, step in zip(shifted.parameters(), model.parameters(), direction, strict=True):
            torch.add(weight, step, alpha=distance, out=target)
        loss = fmean(score_model(shifted, batch)[0].item() for batch in training)
        rows.append((distance, loss, score_model(shifted, test)[1].item()))
    return pd.DataFrame(rows, columns=["distance", "train_loss", "test_accuracy"])
