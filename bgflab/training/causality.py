"""Tries whether a user's model lets a token reach the logits before it."""

import torch
from torch import nn

from bgflab._checks import InputError
from bgflab.models.answers import Answering, logits_by_position
from bgflab.tasks import Task
from bgflab.training.copying import copy_of
from bgflab.training.randomness import as_global
from bgflab.training.scoring import evaluating


@torch.no_grad()
def looks_ahead(network: nn.Module, tokens: torch.Tensor, others: torch.Tensor) -> bool:
    """Whether the logits of the first half change when the second half is that of `others`."""
    half, device = tokens.shape[1] // 2, next(network.parameters(), tokens).device
    found = []
    for each in (tokens, torch.cat([tokens[:, :half], others[:, half:]], dim=1)):
        twin = copy_of(network)
        with evaluating(twin), as_global(torch.Generator(), device):
            found.append(logits_by_position(twin, each.to(device))[:, :half])
    return not torch.allclose(found[0], found[1], rtol=1e-4, atol=1e-6, equal_nan=True)


def is_tagger(network: nn.Module, task: Task, length: int) -> bool:
    """Whether it gives an answer at each input position from the tokens so far."""
    if isinstance(network, Answering):
        return network.answers == "aligned"
    inputs, targets, _ = task.sample(16, length, torch.Generator().manual_seed(0))
    if inputs.shape != targets.shape or length < 2:
        return False
    try:
        return not looks_ahead(network, inputs, inputs.roll(1, dims=0))
    except Exception:
        return False  # It refuses spliced inputs, or runs only on a GPU.


def require_causal(network: nn.Module, vocabulary: int) -> None:
    """Teacher forcing would show any other model its targets."""
    tokens = torch.randint(vocabulary, (8, 6), generator=torch.Generator().manual_seed(0))
    tokens[0] = vocabulary - 1
    name = type(network).__name__
    try:
        cheats = looks_ahead(network, tokens, (tokens + 1) % vocabulary)
    except (IndexError, RuntimeError) as error:
        raise InputError(
            f"with answers='autoregressive', {name} must read {vocabulary} tokens, which is its input_size: "
            f"those of the input, a separator and those of the answer. It raised: {error}"
        ) from error
    if cheats:
        raise InputError(f"answers='autoregressive' needs a causal model, and {name} sees later tokens")
