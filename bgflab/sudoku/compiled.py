"""The model through the C++ kernels. PyTorch makes the small tables that they look tokens up in."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from bgflab.models.compiled import Runs, kernels_if_faster
from bgflab.models.compiled.description import SUDOKU_KIND, Sizes
from bgflab.models.compiled.job import Job, Runner
from bgflab.sudoku.language import WORDS
from bgflab.sudoku.model import SudokuTransformer

_NO_LABEL = -1


class CompiledSudoku:
    """For a model that is as it was built: the kernels trust its options for its shapes."""

    def __init__(self, model: SudokuTransformer, library: ctypes.CDLL) -> None:
        self._model, self._runner = model, Runner(library, "sudoku")
        depths = range(model.options.num_layers)
        layers = (model.layers[depth % len(model.layers)] for depth in depths)
        self._dense = [each for part in (*layers, model.readout) for each in part.parameters()]
        self._dense_gradients = [torch.empty_like(each) for each in self._dense]

    @torch.no_grad()
    def best_words(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return self._run(inputs, labels, self._weights(), None)[1]

    @torch.enable_grad()
    def gradients(
        self,
        inputs: Tensor,
        labels: Tensor,
        leaves: Sequence[Tensor],
        may_round: bool = False,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """The loss and accuracy (2, 1) for the answers that `inputs` hold, and the loss's gradients."""
        weights = self._weights()
        table, *board = (torch.empty_like(each) for each in (weights[0], *weights[1 + len(self._dense) :]))
        gradients = [table, *self._dense_gradients, *board]
        scores = self._run(inputs, labels, weights, gradients, may_round, padding)[0]
        return scores, torch.autograd.grad(weights, leaves, gradients)

    def _weights(self) -> list[Tensor]:
        model = self._model
        table = torch.cat([model.cell_table(), model.word_table(), model.positions.weight])
        board = (model.board_key, model.board_value) if model.options.separate_board else ()
        return [table.T.contiguous(), *self._dense, *(each.weight @ table.T for each in board)]

    def _run(
        self,
        inputs: Tensor,
        labels: Tensor,
        weights: list[Tensor],
        gradients: list[Tensor] | None,
        may_round: bool = False,
        padding: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        model, options = self._model, self._model.options
        places, cells, vocabulary = model.answer_places(inputs), options.board_size**2, weights[0].shape[1]
        first_label = vocabulary - options.position_labels
        words = model.words_read(inputs, padding) + first_label - len(WORDS)
        tokens = torch.cat([model.cell_rows(inputs), words], dim=1)
        cues = torch.cat([labels.new_full((len(inputs), cells), _NO_LABEL), labels + first_label], dim=1)
        targets = inputs[:, cells:][:, places.start : places.stop : places.step].contiguous()
        mask, guesses = torch.ones_like(targets, dtype=torch.bool), torch.empty_like(targets)
        scores = torch.empty(2, 1, dtype=torch.float64)
        tensors = {"tokens": tokens, "cues": cues, "targets": targets, "mask": mask, "guesses": guesses}
        tensors |= {"scores": scores, "weights": Runs([weights]).addresses}
        if gradients:
            tensors["gradients"] = Runs([gradients]).addresses
        sizes = Sizes(SUDOKU_KIND, options.hidden_size, vocabulary, len(WORDS))._replace(
            mlp_width=options.feed_forward, num_layers=options.num_layers, num_heads=options.num_heads
        )
        job = Job(
            *sizes,
            examples=len(inputs),
            steps=tokens.shape[1],
            answers=len(places),
            cells=cells,
            given=cells * options.separate_board,
            answer_gap=places.step - 1,
            may_round=may_round,
            **{name: tensor.data_ptr() for name, tensor in tensors.items()},
        )
        self._runner.work(job)
        scores[1] /= targets.numel()
        return scores, guesses


def compiled_sudoku(model: SudokuTransformer) -> CompiledSudoku | None:
    weight = model.readout.weight
    if not weight.is_cpu or weight.dtype != torch.float32:
        return None
    return CompiledSudoku(model, library) if (library := kernels_if_faster(model, 1)) else None
