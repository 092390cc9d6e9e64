"""The Tape-RNN's memory. One look-up makes all five rolls of a tape, and one product mixes them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bgflab.models.fast import Weights
from bgflab.models.fast.memory import FastMemoryRNN
from bgflab.models.fast.recurrence import relu_backward, softmax_backward
from bgflab.models.memory import TAPE_MLP_WIDTH, tape_shifts

_MOVES = 5


class FastTapeRNN(FastMemoryRNN):
    """After h, a record has five logits, the MLP's first layer, and a 1 for the next one's bias.

    A tape is (runs × batch, cells + 1, cell). Its last slot takes the value that overwrites cell 0, since the
    backward pass still needs what was read there.
    """

    def rows_after_hidden(self, steps: int) -> int:
        return _MOVES + TAPE_MLP_WIDTH + 1

    def extra_floats(self, steps: int) -> int:
        return (self.model.cell_count(steps) + 1) * self.model.cell_size + TAPE_MLP_WIDTH + 1 + _MOVES

    def floats_per_example(self, input_length: int, training: bool) -> int:
        rolls = _MOVES * self.model.cell_count(self.model.padded_length(input_length)) * self.model.cell_size
        return super().floats_per_example(input_length, training) + rolls

    def heads(self, weights: Weights) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        biases = weights["action.bias"], weights["value.0.bias"]
        return biases, (weights["action.weight"], weights["value.0.weight"])

    def matrices(self, weights: Weights) -> list[Tensor]:
        mlp = [(weights[f"value.{i}.weight"], weights[f"value.{i}.bias"][..., None]) for i in (2, 4)]
        return [*super().matrices(weights), *(torch.cat(layer, dim=2) for layer in mlp)]

    def start(self, input_length: int) -> None:
        super().start(input_length)
        cells, examples = self.model.cell_count(self.steps), self.runs * self.batch_size
        slots = torch.arange(cells + 1, device=self.core.weight.device)
        self.targets = torch.stack([slots + shift for shift in tape_shifts(input_length)]).remainder_(cells)
        # slot - shift, counted from 1 to `cells`, so that cell 0 comes from the last slot.
        self.sources = (2 * slots - 1).sub(self.targets).remainder_(cells).add_(1)

        tapes = self.history("tapes", examples, cells + 1, self.model.cell_size)
        tapes[0] = 0
        self.tape = self.by_step(tapes)
        self.rolls = self.scratch.take("rolls", tapes, examples, _MOVES * (cells + 1), self.model.cell_size)
        self.actions = self.by_step(self.after_hidden[:, :_MOVES])[1:]
        self.shares = self.by_step(self.history("shares", _MOVES, self.runs, self.batch_size))

        second = self.history("mlp", self.runs, TAPE_MLP_WIDTH + 1, self.batch_size)
        first = self.after_hidden[:, _MOVES:].transpose(1, 2)
        first[:, :, -1] = second[:, :, -1] = 1
        self.mlp_inputs = [self.by_step(each)[1:] for each in (first, second)]
        self.mlp_hidden = [self.by_step(each[:, :, :-1])[1:] for each in (first, second)]

    def _slot(self, tape: Tensor, index: int) -> Tensor:
        """(runs, cell, batch), as a view."""
        return tape[:, index].unflatten(0, (self.runs, -1)).mT

    def _mix(self, t: int, tape: Tensor, places: Tensor, out: Tensor) -> Tensor:
        """Returns the rolls: (examples, moves, floats of a tape)."""
        rolls = torch.index_select(tape, 1, places.flatten(), out=self.rolls).view(len(tape), _MOVES, -1)
        shares = self.shares[t].view(_MOVES, -1, 1).permute(1, 2, 0)
        if not self.few_kernels:
            shares = shares.contiguous()  # A CPU's BLAS is ten times slower otherwise.
        torch.bmm(shares, rolls, out=out.view(len(tape), 1, -1))
        return rolls

    def rewrite(self, t: int) -> None:
        torch.softmax(self.actions[t], dim=0, out=self.shares[t])
        self.mlp_hidden[0][t].relu_()
        torch.clamp_min(self.layers[1](self.mlp_inputs[0][t]), 0, out=self.mlp_hidden[1][t])
        self.layers[2](self.mlp_inputs[1][t], out=self._slot(self.tape[t - 1], -1))
        self._mix(t, self.tape[t - 1], self.sources, out=self.tape[t])

    def read(self, t: int) -> Tensor:
        return self._slot(self.tape[t], 0)

    def start_backward(self) -> None:
        super().start_backward()
        for layer in self.layers[1:]:
            layer.start_backward(slice(-1))
        self.d_tape = torch.zeros_like(self.tape[0])

    def rewrite_back(self, t: int, d_next: Tensor, d_rest: Tensor) -> None:
        d_new, self.d_tape = self.d_tape, torch.empty_like(self.d_tape)
        # Cell 0 is overwritten once it has been read, so that is all of its gradient.
        torch.bmm(self.reader.transposed, d_next, out=self._slot(d_new, 0))
        d_rolls = self._mix(t, d_new, self.targets, out=self.d_tape)

        written = self.tape[t - 1][:, 1:].flatten(1)[:, None]
        d_shares = torch.bmm(written, d_rolls[:, :, self.model.cell_size :].mT)[:, 0].T.contiguous()
        softmax_backward(d_shares.view_as(self.shares[t]), self.shares[t], out=d_rest[:_MOVES])

        d_second = self._mlp_back(1, t, self._slot(self.d_tape, -1))
        relu_backward(d_second, self.mlp_hidden[1][t], 0, grad_input=d_second)
        d_first = self._mlp_back(0, t, d_second)
        relu_backward(d_first, self.mlp_hidden[0][t], 0, grad_input=d_rest[_MOVES:-1].transpose(0, 1))

    def _mlp_back(self, hidden: int, t: int, d_output: Tensor) -> Tensor:
        """Through the layer that reads one of the MLP's two hidden ones."""
        layer = self.layers[hidden + 1]
        layer.accumulate(self.mlp_inputs[hidden][t], d_output)
        return torch.bmm(layer.transposed, d_output)
