"""What one step of the Stack-RNN and of the Tape-RNN have in common."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from bgflab.models.fast import Weights
from bgflab.models.fast.cells import rnn_core
from bgflab.models.fast.recurrence import Recurrence, relu_backward
from bgflab.models.memory import MemoryRNN


class FastMemoryRNN(Recurrence):
    """The heads are the layers that read h to rewrite the memory, so the core's product computes them too.

    Step t puts its output in record t + 1: the next h, still without what is read, and then the heads.
    """

    model: MemoryRNN

    @abstractmethod
    def heads(self, weights: Weights) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Their biases and their weights."""

    @abstractmethod
    def rewrite(self, t: int) -> None:
        """Update the memory from the heads of step t."""

    @abstractmethod
    def read(self, t: int) -> Tensor:
        """Cell 0 after `rewrite(t)`: (runs, cell, batch)."""

    @abstractmethod
    def rewrite_back(self, t: int, d_next: Tensor, d_rest: Tensor) -> None:
        """Fill in the gradient of `after_hidden[t + 1]`, from that of the next h before its ReLU."""

    def matrices(self, weights: Weights) -> list[Tensor]:
        vocabulary = self.model.vocabulary_size
        token, read = weights["cell.input.weight"].split([vocabulary, self.model.cell_size], dim=2)
        biases, heads = (torch.cat(list(each), dim=1) for each in self.heads(weights))
        heads = pad(torch.cat([biases[..., None], heads], dim=2), (vocabulary, 0))
        return [torch.cat([rnn_core(weights, token), heads], dim=1), read]

    def start(self, input_length: int) -> None:
        self.reader, self._output_rows = self.layers[0], self.core.weight.shape[1]
        self._outputs = self.by_step(self.from_hidden_on[:, :, : self._output_rows])

    def step(self, t: int) -> None:
        self.core(self.state[t], out=self._outputs[t + 1])
        if t:
            self.rewrite(t)
            self.hidden[t + 1].baddbmm_(self.reader.weight, self.read(t))
        self.hidden[t + 1].relu_()

    def start_backward(self) -> None:
        self.reader.start_backward()

    def step_back(self, t: int) -> Tensor:
        d_record = self.new_rows(self.from_hidden_on.shape[2])
        d_next = relu_backward(
            self.d_hidden, self.hidden[t + 1], 0, grad_input=d_record[:, : self.hidden_size]
        )
        if not t:
            return d_next
        self.reader.accumulate(self.read(t), d_next)
        self.rewrite_back(t, d_next, d_record[:, self.hidden_size :].transpose(0, 1))
        return d_record[:, : self._output_rows]
