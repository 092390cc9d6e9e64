"""One step of the RNN and of the LSTM."""

import torch
from torch import Tensor

from bgflab.models.fast import Weights
from bgflab.models.fast.recurrence import Recurrence, relu_backward

_sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
_tanh_backward = torch.ops.aten.tanh_backward.grad_input


def rnn_core(weights: Weights, token: Tensor) -> Tensor:
    bias = weights["cell.input.bias"] + weights["cell.recurrent.bias"]
    return torch.cat([token, bias[..., None], weights["cell.recurrent.weight"]], dim=2)


class FastRNN(Recurrence):
    def matrices(self, weights: Weights) -> list[Tensor]:
        return [rnn_core(weights, weights["cell.input.weight"])]

    def step(self, t: int) -> None:
        torch.clamp_min(self.core(self.state[t]), 0, out=self.hidden[t + 1])

    def step_back(self, t: int) -> Tensor:
        return relu_backward(self.d_hidden, self.hidden[t + 1], 0, grad_input=torch.empty_like(self.d_hidden))


class FastLSTM(Recurrence):
    """Uses tanh(x) = 2 sigmoid(2x) - 1: torch's CPU sigmoid is several times faster than its tanh.

    The doubling is folded into the candidate's weights, and the cell is kept as 2c.
    """

    hidden_is_nonnegative = False

    def extra_floats(self, steps: int) -> int:
        return 7 * self.hidden_size

    def matrices(self, weights: Weights) -> list[Tensor]:
        size = self.hidden_size
        token, hidden = weights["gates.weight"].split([self.model.vocabulary_size, size], dim=2)
        shift, scale = token.new_zeros(4 * size, 1), token.new_ones(4 * size, 1)
        shift[2 * size : 3 * size] = 1
        scale[size : 2 * size] = 2
        return [torch.cat([token, weights["gates.bias"][..., None] + shift, hidden], dim=2).mul_(scale)]

    def start(self, input_length: int) -> None:
        shape = (self.runs, self.hidden_size, self.batch_size)
        gates = self.history("gates", self.runs, 4 * self.hidden_size, self.batch_size)
        self.gates = self.by_step(gates)
        self.input_gate, self.candidate, self.forget_gate, self.output_gate = (
            self.by_step(gate) for gate in gates.chunk(4, dim=2)
        )
        self.double_cell = self.by_step(self.history("cells", *shape))
        self.tanh_cell = self.by_step(self.history("tanh cells", *shape))
        self.double_cell[0].zero_()
        self.temporary = gates.new_empty(shape)
        self.minus_one = gates.new_full((), -1)

    def _to_tanh(self, sigmoid: Tensor, out: Tensor) -> Tensor:
        return torch.add(self.minus_one, sigmoid, alpha=2, out=out)

    def step(self, t: int) -> None:
        self.core(self.state[t], out=self.gates[t]).sigmoid_()
        cell = torch.mul(self.forget_gate[t], self.double_cell[t], out=self.double_cell[t + 1])
        cell.addcmul_(self.input_gate[t], self._to_tanh(self.candidate[t], self.temporary), value=2)
        tanh_cell = self._to_tanh(torch.sigmoid(cell, out=self.temporary), self.tanh_cell[t])
        torch.mul(self.output_gate[t], tanh_cell, out=self.hidden[t + 1])

    def start_backward(self) -> None:
        self.d_cell = torch.zeros_like(self.temporary)
        self.zero = self.temporary.new_zeros(())

    def step_back(self, t: int) -> Tensor:
        d_gates = torch.empty_like(self.gates[t])
        d_input, d_candidate, d_forget, d_output = d_gates.chunk(4, dim=1)
        torch.mul(self.d_hidden, self.tanh_cell[t], out=d_output)
        _tanh_backward(self.d_hidden, self.tanh_cell[t], grad_input=self.temporary)
        d_cell = self.d_cell.addcmul_(self.temporary, self.output_gate[t])
        torch.mul(d_cell, self._to_tanh(self.candidate[t], self.temporary), out=d_input)
        torch.addcmul(self.zero, d_cell, self.input_gate[t], value=2, out=d_candidate)
        torch.addcmul(self.zero, d_cell, self.double_cell[t], value=0.5, out=d_forget)
        d_cell.mul_(self.forget_gate[t])
        return _sigmoid_backward(d_gates, self.gates[t], grad_input=d_gates)
