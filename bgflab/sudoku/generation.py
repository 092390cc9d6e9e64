"""What a model writes when it must rely on its own earlier words."""

from collections.abc import Callable

import torch
from torch import Tensor

from bgflab.sudoku.model import SudokuTransformer

AT_ONCE = 256


@torch.no_grad()
def generate(
    model: SudokuTransformer,
    inputs: Tensor,
    labels: Tensor,
    best_words: Callable[[Tensor, Tensor], Tensor] | None = None,
    given: int = 0,
) -> Tensor:
    """The greedy answers (B, answer places). Of those that `inputs` hold, only the first `given` count.

    All places are rewritten together until none changes. The k-th is final after k passes, so this ends
    where word-by-word decoding does, but in one pass for a text that the model agrees with.
    """
    places = model.options.board_size**2 + torch.tensor(model.answer_places(inputs), device=inputs.device)
    written = inputs.clone()
    for unsettled in torch.arange(len(inputs), device=inputs.device).split(AT_ONCE):
        for _ in places:
            answers = (best_words or model.best_words)(written[unsettled], labels[unsettled])
            answers[:, :given] = inputs[unsettled[:, None], places[:given]]
            has_changed = (answers != written[unsettled[:, None], places]).any(dim=1)
            written[unsettled[:, None], places] = answers
            if not len(unsettled := unsettled[has_changed]):
                break
    return written[:, places]
