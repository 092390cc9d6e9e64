"""A model's loss and answers on a batch, in bounded memory at any length."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bgflab._checks import InputError
from bgflab.models.answers import is_autoregressive
from bgflab.models.compiled import Runs, compiled_path
from bgflab.models.registry import fast_path
from bgflab.models.transformer import Transformer
from bgflab.optim._modes import in_mode
from bgflab.tasks import Batch
from bgflab.tasks.base import MaskedBatch

_FLOATS_PER_PASS = {"cpu": 2**25, "cuda": 2**28}


class Prediction(NamedTuple):
    loss: Tensor
    """(runs,)"""
    guesses: Tensor
    """(runs, B, m)"""

    def scores(self, batch: Batch) -> Tensor:
        """Loss and accuracy: (2, runs). With no scored position, the accuracy is NaN."""
        right = ((self.guesses == batch.targets) & batch.mask).sum(dim=(1, 2))
        return torch.stack([self.loss.detach(), right.to(self.loss.dtype) / batch.mask.sum(dim=(1, 2))])


def share_exact(guesses: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    """Of answers (..., B, m), the share without a mistake among those that have a scored position."""
    is_scored = mask.any(dim=-1)
    is_right = ((guesses == targets) | ~mask).all(dim=-1) & is_scored
    return is_right.sum(dim=-1).double() / is_scored.sum(dim=-1)


def predicted(logits: Tensor, batch: Batch) -> Prediction:
    """The loss is the mean cross-entropy."""
    by_class = logits.movedim(3, 1)
    losses = nn.functional.cross_entropy(by_class, batch.targets, reduction="none")
    if isinstance(batch, MaskedBatch):
        loss = losses.where(batch.mask, 0).sum(dim=(1, 2)) / batch.mask.sum(dim=(1, 2)).clamp(min=1)
    else:
        loss = losses.mean(dim=(1, 2))
    return Prediction(loss, by_class.detach().max(dim=1).indices)


def parts_of(batch: Batch, examples: int) -> list[Batch]:
    return list(map(batch.like, zip(*(part.split(examples, dim=1) for part in batch), strict=True)))


def share_of_scored(part: Batch, whole: Batch) -> Tensor:
    return part.mask.sum(dim=(1, 2)).double() / whole.mask.sum(dim=(1, 2)).clamp(min=1)


def share_of_loss(part: Batch, whole: Batch) -> Tensor:
    """For each run, the weight of a part's mean loss in the whole's."""
    if isinstance(whole, MaskedBatch):
        return share_of_scored(part, whole)
    share = part.inputs.shape[1] / whole.inputs.shape[1]
    return part.inputs.new_full(part.inputs.shape[:1], share, dtype=torch.float64)


def passes(batch: Batch, floats_per_example: int) -> list[Batch]:
    """As many examples at a time as memory allows."""
    budget = _FLOATS_PER_PASS.get(batch.inputs.device.type, _FLOATS_PER_PASS["cpu"])
    return parts_of(batch, max(1, budget // (len(batch.inputs) * floats_per_example)))


@torch.no_grad()
def predicted_in_parts(
    logits_of: Callable[[Batch], Tensor], batch: Batch, floats_per_example: int
) -> Prediction:
    parts = passes(batch, floats_per_example)
    found = [predicted(logits_of(part), part) for part in parts]
    losses = [each.loss * share_of_loss(part, batch) for each, part in zip(found, parts, strict=True)]
    return Prediction(torch.stack(losses).sum(dim=0), torch.cat([each.guesses for each in found], dim=1))


def evaluating(model: nn.Module) -> AbstractContextManager[None]:
    return in_mode(model, training=False)


def guessed_floats(model: nn.Module, batch: Batch) -> int:
    """The memory of one example: 1,024 floats per token, and any attention weights that we know of."""
    tokens = batch.inputs.shape[2] + batch.targets.shape[2]
    return tokens * (1024 + (3 * model.num_heads * tokens if isinstance(model, Transformer) else 0))


def predict(model: nn.Module, batch: Batch) -> Prediction:
    """Of one model without dropout, on a batch with one row.

    An autoregressive model guesses from its own tokens, and has the loss of teacher forcing.
    """
    if not isinstance(batch, MaskedBatch) and (compiled := compiled_path(model)):
        guesses = torch.empty(batch.targets.shape, dtype=torch.int64)
        loss, _ = compiled.scores(batch, Runs([list(model.parameters())]), guesses=guesses)
        return Prediction(loss, guesses)
    if (fast := fast_path(model)) is not None:
        weights = {name: parameter[None] for name, parameter in model.named_parameters()}
        floats = fast.floats_per_example(batch.inputs.shape[2], training=False)
        return predicted_in_parts(lambda part: fast.logits(weights, part.inputs), batch, floats)
    with evaluating(model):
        floats = guessed_floats(model, batch)
        found = predicted_in_parts(lambda part: module_logits(model, part), batch, floats)
        if not is_autoregressive(model):
            return found
        written = predicted_in_parts(lambda part: model(part.inputs[0])[None], batch, floats)
        return found._replace(guesses=written.guesses)


def score_model(model: nn.Module, batch: Batch) -> Tensor:
    """Loss and accuracy (2, 1) of one model on a batch with one row."""
    return predict(model, batch).scores(batch)


def module_logits(model: nn.Module, batch: Batch, weights: dict[str, Tensor] | None = None) -> Tensor:
    """Any module's logits as in training, as a stack of one: (1, B, m, classes) for a batch with one row."""
    _, examples, answers = batch.targets.shape
    arguments = (batch.inputs[0], batch.targets[0]) if is_autoregressive(model) else (batch.inputs[0],)
    logits = model(*arguments) if weights is None else torch.func.functional_call(model, weights, arguments)
    if isinstance(logits, Tensor) and logits.ndim == 2 and answers == 1:
        logits = logits[:, None]
    if not isinstance(logits, Tensor) or logits.ndim != 3 or logits.shape[:2] != (examples, answers):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"{type(model).__name__} returned {found} for inputs of shape {tuple(batch.inputs.shape[1:])}; "
            f"the task needs logits of shape ({examples}, {answers}, classes)"
        )
    return logits[None]
