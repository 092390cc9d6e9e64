"""The same models and training step as one would first write them in PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn

from bgflab.training.spec import RunSpec


class _Library(nn.Module):
    """`nn.RNN`, `nn.LSTM` or `nn.TransformerEncoderLayer` between the benchmark's input and readout."""

    def __init__(self, ours: Any, settings: dict[str, Any]) -> None:
        super().__init__()
        self.one_hot, self.task, self.vocabulary_size = ours.one_hot, ours.task, ours.vocabulary_size
        width = settings["hidden_size"]
        self.body: nn.Module
        if settings["model"] == "rnn":
            self.body = nn.RNN(self.vocabulary_size, width, nonlinearity="relu", batch_first=True)
        elif settings["model"] == "lstm":
            self.body = nn.LSTM(self.vocabulary_size, width, batch_first=True)
        else:
            layers = (_encoder_layer(settings) for _ in range(settings["num_layers"]))
            self.body = nn.Sequential(nn.Linear(self.vocabulary_size, width, bias=False), *layers)
        self.readout = nn.Linear(width, self.task.output_size)

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.body(self.one_hot(inputs).float())
        answers = slice(-self.task.output_length(inputs.shape[1]), None)
        return self.readout(output[0][:, answers].relu() if isinstance(output, tuple) else output[:, answers])


def _encoder_layer(settings: dict[str, Any]) -> nn.Module:
    width = settings["hidden_size"]
    layer = nn.TransformerEncoderLayer(
        width, settings["num_heads"], 4 * width, settings["dropout"], batch_first=True
    )
    # The benchmark's model has no dropout in these two places, so the baseline is not charged for it.
    layer.self_attn.dropout = layer.dropout.p = 0.0
    return layer


class PlainLoop:
    """Sample, forward, backward, clip, `torch.optim.Adam`. Stack and tape use the readable models' loops."""

    def __init__(self, spec: RunSpec, device: torch.device) -> None:
        self.spec, self.device = spec, device
        model = spec.build_model()
        in_library = spec.architecture.name in ("rnn", "lstm", "transformer_none")
        self.model = (_Library(model, spec.settings) if in_library else model).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=5e-4)

    # By default cuDNN multiplies in TF32, where bgflab's models keep to float32.
    @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    def step(self, length: int) -> None:
        batch = self.spec.task.sample(self.spec.protocol.batch_size, length)
        logits = self.model(batch.inputs.to(self.device))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch.targets.to(self.device).flatten())
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
