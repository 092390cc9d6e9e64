"""The models of several runs as one batched computation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bgflab.models.registry import fast_path
from bgflab.tasks import Batch
from bgflab.training._graphs import Graphed
from bgflab.training.evaluation import mean_scores, scores
from bgflab.training.layout import Layout


class Stack:
    """`weights` and `gradients` have one row per run. The models' parameters are views of `weights`."""

    def __init__(
        self, models: Sequence[nn.Module], dropout: Sequence[torch.Generator], cuda_graphs: bool = False
    ) -> None:
        self.models, self.dropout = models, dropout
        first = dict(models[0].named_parameters())
        like = next(iter(first.values()))
        self.layout = Layout({name: parameter.shape for name, parameter in first.items()}, like.device)
        self.weights = like.new_zeros(len(models), self.layout.width)
        self.gradients = torch.zeros_like(self.weights)
        for model, row in zip(models, self.weights, strict=True):
            for name, view in self.layout.views(row).items():
                parameter = model.get_parameter(name)
                parameter.data = view.copy_(parameter.detach())
        self._leaves = {
            name: view.detach().requires_grad_() for name, view in self.layout.views(self.weights).items()
        }
        self._gradient_views = list(self.layout.views(self.gradients).values())
        fast = fast_path(models[0])
        assert fast is not None
        self._fast = fast
        self._pass: Callable[..., Tensor] = (
            Graphed(self._differentiate, self.gradients) if cuda_graphs else self._differentiate
        )

    def backward(self, batch: Batch) -> Tensor:
        """Overwrite `gradients`. Returns each run's loss and accuracy: (2, runs)."""
        return self._pass(*batch, *self._fast.draw_noise(self.dropout, batch.inputs))

    def score(self, batch: Batch) -> Tensor:
        """Each run's loss and accuracy without dropout: (2, runs)."""
        floats = self._fast.floats_per_example(batch.inputs.shape[2], training=False)
        return mean_scores(lambda inputs: self._fast.logits(self._leaves, inputs), batch, floats)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "dropout": [source.get_state() for source in self.dropout]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights.copy_(state["weights"])
        for source, saved in zip(self.dropout, state["dropout"], strict=True):
            source.set_state(saved)

    def _differentiate(self, inputs: Tensor, targets: Tensor, mask: Tensor, *noise: Tensor) -> Tensor:
        with torch.enable_grad():
            loss, correct = scores(self._fast.logits(self._leaves, inputs, noise), targets, mask)
            gradients = torch.autograd.grad(loss.sum(), list(self._leaves.values()))
        torch._foreach_copy_(self._gradient_views, gradients)
        return torch.stack([loss.detach(), correct / mask.sum(dim=(1, 2))])
