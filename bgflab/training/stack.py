"""The models of several runs as one batched computation."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from bgflab._checks import InputError
from bgflab.models.base import trusting_tokens
from bgflab.models.compiled import CompiledPath, Runs, compiled_path
from bgflab.models.fast import FastPath
from bgflab.models.registry import fast_path
from bgflab.optim._modes import refit_statistics, running_statistics
from bgflab.tasks import Batch
from bgflab.tasks.base import Task
from bgflab.training._graphs import Graphed
from bgflab.training.copying import copy_of
from bgflab.training.layout import Layout
from bgflab.training.randomness import Stream, as_global, generator
from bgflab.training.scoring import (
    module_logits,
    parts_of,
    predicted,
    predicted_in_parts,
    score_model,
    share_of_loss,
    share_of_scored,
)


class Stack(ABC):
    """`weights` and `gradients` have one row per run. The models' parameters are views of `weights`.

    Those of a `_SingleModule` are copies instead, so code that touches a model's parameters goes between
    `lend_parameters` and `adopt_parameters`.
    """

    uses_kernels = uses_graphs = False
    as_module = False
    """Whether a pass is that of a plain training loop, with every hook."""
    examples_per_pass: int | None = None
    """A larger batch has its gradient accumulated."""
    may_round = False
    """Whether a training pass may multiply in bfloat16."""

    def __init__(self, models: Sequence[nn.Module], seeds: Sequence[int]) -> None:
        self.models, self.seeds = models, seeds
        self.gradient_evaluations = self.gradient_examples = 0
        self.reached: set[int] = set()
        """With `as_module`: the ids of the parameters that have had a gradient since this was cleared."""
        trained = {name: p for name, p in models[0].named_parameters() if p.requires_grad}
        if any(map(nn.parameter.is_lazy, trained.values())):
            raise InputError(f"{type(models[0]).__name__} has lazy layers; give them their input sizes")
        if len({parameter.dtype for parameter in trained.values()}) != 1:
            raise InputError(f"{type(models[0]).__name__} needs trainable parameters, all of one dtype")
        like = next(iter(trained.values()))
        self.device = like.device
        self.layout = Layout({name: parameter.shape for name, parameter in trained.items()}, self.device)
        self.weights = like.new_zeros(len(models), self.layout.width)
        self.gradients = torch.zeros_like(self.weights)
        self._homes = [
            (model.get_parameter(name), view)
            for model, row in zip(models, self.weights, strict=True)
            for name, view in self.layout.views(row).items()
        ]
        self.adopt_parameters()

    def lend_parameters(self) -> None:
        """Bring the models' parameters up to date with `weights`."""

    def adopt_parameters(self) -> None:
        """Move into `weights` any parameter that lives elsewhere, as it does after `p.data = ...`."""
        for parameter, view in self._homes:
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())

    def stepping(self) -> AbstractContextManager[None]:
        """Around each step."""
        return nullcontext()

    def statistics(self) -> list[Tensor]:
        """What a training pass changes besides the gradients, as BatchNorm does."""
        return []

    def refit_statistics(self, batches: Iterable[Batch]) -> None:
        """For weights that no training pass has seen."""

    def copies(self) -> list[nn.Module]:
        self.lend_parameters()
        return list(map(copy_of, self.models))

    def backward(self, batch: Batch, step: int, repeat: int = 0) -> Tensor:
        """Overwrite `gradients`. Returns each run's loss and accuracy: (2, runs).

        Dropout is decided by `step` and by `repeat`, which counts a method's passes within the step.
        """
        if self.examples_per_pass and batch.inputs.shape[1] > self.examples_per_pass:
            parts = parts_of(batch, self.examples_per_pass)
            found = (self.backward(part, step, repeat * len(parts) + i) for i, part in enumerate(parts))
            return self.accumulated(batch, zip(parts, found, strict=True), by_position=True)
        self.gradient_evaluations += 1
        self.gradient_examples += batch.inputs.shape[1]
        return self._backward(batch, step, repeat)

    def accumulated(
        self, batch: Batch, passes: Iterable[tuple[Batch, Tensor]], by_position: bool = False
    ) -> Tensor:
        """Like `backward`, from the parts of a batch, each as its own `backward` has just returned it.

        Their accuracies weigh as their losses do, or else by their scored positions.
        """
        mean, scores = torch.zeros_like(self.gradients), self.weights.new_zeros(2, len(self.seeds))
        for part, found in passes:
            share = share_of_loss(part, batch).to(mean.dtype)
            mean.addcmul_(self.gradients, share[:, None])
            scored = share_of_scored(part, batch).to(mean.dtype) if by_position else share
            scores.addcmul_(found.where(share > 0, 0), torch.stack([share, scored]))
        self.gradients.copy_(mean)
        return scores

    @abstractmethod
    def _backward(self, batch: Batch, step: int, repeat: int) -> Tensor: ...

    @abstractmethod
    def score(self, batch: Batch) -> Tensor:
        """Each run's loss and accuracy without dropout: (2, runs)."""

    def state_dict(self) -> dict[str, Any]:
        self.lend_parameters()
        return {
            "weights": self.weights,
            "buffers": [dict(model.named_buffers()) for model in self.models],
            "work": [self.gradient_evaluations, self.gradient_examples],
        }

    def state_of(self, run: int) -> dict[str, Any]:
        """The `state_dict` of a stack with that run alone."""
        state = self.state_dict()
        return state | {name: state[name][run : run + 1] for name in ("weights", "buffers")}

    def load_states(self, states: Sequence[dict[str, Any]]) -> None:
        weights, buffers = ([row for each in states for row in each[name]] for name in ("weights", "buffers"))
        self.load_state_dict(states[0] | {"weights": torch.stack(weights), "buffers": buffers})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights.copy_(state["weights"])
        self.lend_parameters()
        for model, buffers in zip(self.models, state["buffers"], strict=True):
            for name, saved in buffers.items():
                owner, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(owner), attribute, saved.to(self.device))
        self.gradient_evaluations, self.gradient_examples = state["work"]

    def _dropout_sources(self, step: int, repeat: int) -> Iterator[torch.Generator]:
        return (generator(seed, Stream.DROPOUT, step, repeat, device=self.device) for seed in self.seeds)

    def _rounding(self) -> AbstractContextManager[Any]:
        """Around a forward pass. A cache of rounded weights could not be captured in a graph."""
        if not self.may_round:
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def _store_gradients(self, logits: Tensor, batch: Batch, leaves: Sequence[Tensor]) -> Tensor:
        found = predicted(logits.to(self.weights.dtype) if self.may_round else logits, batch)
        if self.as_module:
            gradients = self._through_backward(found.loss.sum(), leaves)
        else:
            gradients = list(torch.autograd.grad(found.loss.sum(), leaves, materialize_grads=True))
        self.layout.fill_(self.gradients, [each.to_dense() for each in gradients])
        return found.scores(batch)

    def _through_backward(self, loss: Tensor, leaves: Sequence[Tensor]) -> list[Tensor]:
        self.models[0].zero_grad()
        loss.backward()
        self.reached |= {id(each) for each in leaves if each.grad is not None}
        return [torch.zeros_like(each) if each.grad is None else each.grad for each in leaves]


class FastStack(Stack):
    def __init__(
        self, models: Sequence[nn.Module], seeds: Sequence[int], fast: FastPath, cuda_graphs: bool
    ) -> None:
        super().__init__(models, seeds)
        self._fast = fast
        self._leaves = {
            name: view.detach().requires_grad_() for name, view in self.layout.views(self.weights).items()
        }
        self.uses_graphs = cuda_graphs
        self._graphed = Graphed(self._pass, [self.gradients]) if cuda_graphs else None
        # Only the test set comes often enough to repay its capture.
        self._graphed_scores = (
            Graphed(self._scores, [], self._graphed, eager_calls=2) if cuda_graphs else None
        )

    def _backward(self, batch: Batch, step: int, repeat: int) -> Tensor:
        noise = self._fast.draw_noise(self._dropout_sources(step, repeat), batch.inputs)
        self._kind = type(batch)
        return (self._graphed or self._pass)(*batch, *noise)

    @torch.enable_grad()
    def _pass(self, inputs: Tensor, targets: Tensor, mask: Tensor, *noise: Tensor) -> Tensor:
        with self._rounding():
            logits = self._fast.logits(self._leaves, inputs, noise)
        return self._store_gradients(logits, self._kind(inputs, targets, mask), list(self._leaves.values()))

    def score(self, batch: Batch) -> Tensor:
        self._kind = type(batch)
        return (self._graphed_scores or self._scores)(*batch)

    def _scores(self, inputs: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        batch = self._kind(inputs, targets, mask)
        floats = self._fast.floats_per_example(inputs.shape[2], training=False)
        return predicted_in_parts(
            lambda part: self._fast.logits(self._leaves, part.inputs), batch, floats
        ).scores(batch)


class _CompiledStack(Stack):
    uses_kernels = True

    def __init__(
        self, models: Sequence[nn.Module], seeds: Sequence[int], fast: FastPath, path: CompiledPath
    ) -> None:
        super().__init__(models, seeds)
        self._fast, self._path = fast, path
        self._weights, self._gradients = (
            Runs([list(self.layout.views(row).values()) for row in rows])
            for rows in (self.weights, self.gradients)
        )

    def _backward(self, batch: Batch, step: int, repeat: int) -> Tensor:
        noise = self._fast.draw_noise(self._dropout_sources(step, repeat), batch.inputs)
        return self._path.scores(
            batch, self._weights, self._gradients, noise, may_round=self.may_round
        ).float()

    def score(self, batch: Batch) -> Tensor:
        return self._path.scores(batch, self._weights)


class _SingleModule(Stack):
    """Any `nn.Module`, as a stack of one. It keeps its own memory, which cuDNN's RNNs lay out and move."""

    as_module = True

    def __init__(self, models: Sequence[nn.Module], seeds: Sequence[int], classes: int) -> None:
        self._model, self._classes = models[0].train(), classes
        super().__init__(models, seeds)

    @torch.no_grad()
    def lend_parameters(self) -> None:
        parameters, views = map(list, zip(*self._homes, strict=True))
        torch._foreach_copy_(parameters, views)
        torch.clear_autocast_cache()

    @torch.no_grad()
    def adopt_parameters(self) -> None:
        parameters, views = map(list, zip(*self._homes, strict=True))
        torch._foreach_copy_(views, parameters)

    def statistics(self) -> list[Tensor]:
        return running_statistics(self._model)

    def refit_statistics(self, batches: Iterable[Batch]) -> None:
        with self._running(Stream.VALIDATION):
            refit_statistics(self._model, (batch.inputs[0] for batch in batches))

    @contextmanager
    def _running(self, stream: Stream, *place: int) -> Iterator[None]:
        self.lend_parameters()
        with as_global(generator(self.seeds[0], stream, *place), self.device):
            yield

    @torch.enable_grad()
    def _backward(self, batch: Batch, step: int, repeat: int) -> Tensor:
        model = self._model
        with self._running(Stream.DROPOUT, step, repeat), trusting_tokens(model):
            with self._rounding():
                logits = module_logits(model, batch)
            if logits.shape[-1] != self._classes:
                counts = f"{logits.shape[-1]} logits per answer, and the task has {self._classes} classes"
                raise InputError(f"{type(model).__name__} returned {counts}")
            leaves = [model.get_parameter(name) for name in self.layout.shapes]
            found = self._store_gradients(logits, batch, leaves)
        # A forward pass may change weights, as an embedding with `max_norm` does.
        self.adopt_parameters()
        return found

    def score(self, batch: Batch) -> Tensor:
        with self._running(Stream.EVALUATION):
            return score_model(self._model, batch)


def stack_of(
    models: Sequence[nn.Module], seeds: Sequence[int], task: Task, cuda_graphs: bool, as_module: bool = False
) -> Stack:
    """`as_module` asks that the model's own `forward` be called."""
    fast = fast_path(models[0])
    if as_module or fast is None or not all(parameter.requires_grad for parameter in models[0].parameters()):
        return _SingleModule(models, seeds, task.output_size)
    if not task.masks_loss and (compiled := compiled_path(models[0], len(models))):
        return _CompiledStack(models, seeds, fast, compiled)
    return FastStack(models, seeds, fast, cuda_graphs)
