"""The Transformer for a stack of runs. Its last layer computes only the answer positions."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from bgflab.models.fast import FastPath, Weights
from bgflab.models.positions import (
    alibi_bias,
    countdown,
    fixed_positions,
    random_positions,
    rotated,
    sinusoids,
)
from bgflab.models.transformer import Transformer

# Attention biases take queries × keys of memory, so long inputs are attended to in blocks of queries.
_QUERY_BLOCK = 256


def _linear(x: Tensor, weights: Weights, layer: str) -> Tensor:
    """x is (runs, tokens, inputs)."""
    weight, bias = weights[f"{layer}.weight"].mT, weights.get(f"{layer}.bias")
    return torch.bmm(x, weight) if bias is None else torch.baddbmm(bias[:, None], x, weight)


def _norm(x: Tensor, weights: Weights, layer: str) -> Tensor:
    scale, offset = weights[f"{layer}.weight"], weights[f"{layer}.bias"]
    if len(x) == 1:
        return functional.layer_norm(x, x.shape[-1:], scale[0], offset[0])
    return torch.addcmul(offset[:, None], functional.layer_norm(x, x.shape[-1:]), scale[:, None])


def _residual(h: Tensor, update: Tensor, masks: Iterator[Tensor]) -> Tensor:
    mask = next(masks, None)
    return h + update if mask is None else torch.addcmul(h, update, mask)


def dropped_values(model: Transformer) -> int:
    """How many of a 16-bit draw's values drop a unit."""
    return min(round(model.dropout.p * 2**16), 2**16 - 1)


class FastTransformer(FastPath):
    def __init__(self, model: Transformer) -> None:
        self.model = model
        self.width, self.heads, self.depth = model.hidden_size, model.num_heads, len(model.layers)
        # A CUDA graph cannot hold their copy to the device.
        self._fixed_positions = functools.cache(fixed_positions)

    def floats_per_example(self, input_length: int, training: bool) -> int:
        steps = self.model.padded_length(input_length)
        scores = 5 * self.heads * (steps if training else min(steps, _QUERY_BLOCK))
        per_token = 24 * self.width + (scores if self.model.encoding == "relative" else 0)
        return steps * per_token * (self.depth if training else 1)

    def multiplications_per_example(self, input_length: int) -> int:
        steps, answers = self.model.padded_length(input_length), self.model.task.output_length(input_length)
        per_query = 10 * self.width**2 + (3 if self.model.encoding == "relative" else 2) * steps * self.width
        return per_query * (steps * (self.depth - 1) + answers) + 2 * self.width**2 * steps * self.depth

    def draw_noise(self, generators: Iterable[torch.Generator], inputs: Tensor) -> list[Tensor]:
        """Any random positions (runs, T), and then any draws for dropout: 16 bits for each unit."""
        sources, noise = list(generators), []
        if limit := self.model.position_range:
            count = self.model.padded_length(inputs.shape[2])
            noise.append(
                torch.stack([random_positions(count, limit, inputs.device, each) for each in sources])
            )
        if self.model.dropout.p:
            units = sum(self._mask_sizes(inputs))
            bits = torch.empty(len(inputs), -(-units // 4), dtype=torch.int64, device=inputs.device)
            for row, source in zip(bits, sources, strict=True):
                row.random_(-(2**63), None, generator=source)
            noise.append(bits.view(torch.int16)[:, :units])
        return noise

    def _mask_sizes(self, inputs: Tensor) -> list[int]:
        _, batch_size, length = inputs.shape
        whole = 2 * (self.depth - 1) + (self.model.encoding == "sincos")
        positions = [self.model.padded_length(length)] * whole + [self.model.task.output_length(length)] * 2
        return [batch_size * count * self.width for count in positions]

    def masks(self, draws: Tensor, inputs: Tensor) -> list[Tensor]:
        """In the order they are used."""
        dropped = dropped_values(self.model)
        masks = draws.to(self.model.readout.weight.dtype).ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))
        return [
            mask.view(len(inputs), -1, self.width) for mask in masks.split(self._mask_sizes(inputs), dim=1)
        ]

    def logits(self, weights: Weights, inputs: Tensor, noise: Sequence[Tensor] = ()) -> Tensor:
        runs, batch_size, length = inputs.shape
        answers, parts = self.model.task.output_length(length), iter(noise)
        if noise and self.model.position_range:
            positions = next(parts)
        else:
            positions = self._fixed_positions(
                self.model.padded_length(length), self.model.position_range, inputs.device
            )[None]
        masks = (mask for draws in parts for mask in self.masks(draws, inputs))
        h = self._embedded(weights, self.model.one_hot(inputs), positions, masks)
        for index in range(self.depth):
            layer, context = f"layers.{index}", h
            if index == self.depth - 1:
                h = h.unflatten(1, (batch_size, -1))[:, :, -answers:].flatten(1, 2)
            attended = self._attention(weights, f"{layer}.attention", h, context, positions)
            h = _norm(_residual(h, attended, masks), weights, f"{layer}.attention_norm")
            update = _linear(_linear(h, weights, f"{layer}.expand").relu_(), weights, f"{layer}.contract")
            h = _norm(_residual(h, update, masks), weights, f"{layer}.feed_forward_norm")
        return _linear(h, weights, "readout").view(runs, batch_size, answers, -1)

    def _embedded(
        self, weights: Weights, one_hot: Tensor, positions: Tensor, masks: Iterator[Tensor]
    ) -> Tensor:
        table = weights["embedding.weight"].mT * math.sqrt(self.width)
        h = torch.bmm(one_hot.flatten(1, 2).to(table.dtype), table)
        if self.model.encoding != "sincos":
            return h
        waves = sinusoids(countdown(positions), self.width, h.dtype)
        h = (h.view(*one_hot.shape[:3], -1) + waves[:, None]).flatten(1, 2)
        mask = next(masks, None)
        return h if mask is None else h * mask

    def _attention(self, weights: Weights, layer: str, h: Tensor, context: Tensor, keys: Tensor) -> Tensor:
        """`h` holds the last positions of `context`, or all of them. `keys` is (runs or 1, T)."""
        batch_size = context.shape[1] // keys.shape[1]

        def by_head(x: Tensor, projection: str) -> Tensor:
            projected = _linear(x, weights, f"{layer}.{projection}")
            return projected.view(len(x) * batch_size, -1, self.heads, self.width // self.heads).transpose(
                1, 2
            )

        q, k, v = by_head(h, "query"), by_head(context, "key"), by_head(context, "value")
        queries = keys[:, -q.shape[2] :]
        if self.model.encoding == "rotary":
            q, k = (
                rotated(x.unflatten(0, (len(at), -1)), at[:, None, None]).flatten(0, 1)
                for x, at in ((q, queries), (k, keys))
            )
        if q.shape[2] <= _QUERY_BLOCK:
            mixed = self._mix(weights, layer, q, k, v, queries, keys)
        else:
            blocks = zip(q.split(_QUERY_BLOCK, dim=2), queries.split(_QUERY_BLOCK, dim=1), strict=True)
            mixed = torch.cat([self._mix(weights, layer, part, k, v, at, keys) for part, at in blocks], dim=2)
        return _linear(mixed.transpose(1, 2).reshape(h.shape), weights, f"{layer}.output")

    def _mix(
        self, weights: Weights, layer: str, q: Tensor, k: Tensor, v: Tensor, queries: Tensor, keys: Tensor
    ) -> Tensor:
        if self.model.encoding == "relative":
            return self._mix_relative(weights, layer, q, k, v, queries, keys)
        bias = alibi_bias(queries, keys, self.heads, q.dtype) if self.model.encoding == "alibi" else None
        if bias is not None and len(bias) > 1:
            bias = bias.repeat_interleave(len(q) // len(bias), dim=0)
        return functional.scaled_dot_product_attention(q, k, v, bias)

    def _mix_relative(
        self, weights: Weights, layer: str, q: Tensor, k: Tensor, v: Tensor, queries: Tensor, keys: Tensor
    ) -> Tensor:
        content_bias, position_bias = weights[f"{layer}.content_bias"], weights[f"{layer}.position_bias"]
        runs, scale = len(content_bias), q.shape[-1] ** -0.5
        by_pair = self._offset_keys(weights[f"{layer}.position.weight"], queries, keys, scale)

        q = q.unflatten(0, (runs, -1))
        position_scores = torch.einsum("rbhqd,rhqkd->rbhqk", q + position_bias[:, None, :, None], by_pair)
        content_scores = ((q + content_bias[:, None, :, None]) * scale).flatten(0, 1) @ k.mT
        scores = content_scores.unflatten(0, (runs, -1)) + position_scores
        return scores.flatten(0, 1).softmax(dim=-1) @ v

    def _offset_keys(self, projection: Tensor, queries: Tensor, keys: Tensor, scale: float) -> Tensor:
        """The projected sinusoid of each pair's offset: (runs, heads, queries, keys, head size)."""
        span, pairs = self.model.position_range or keys.shape[1], queries[:, :, None] - keys[:, None]
        table = sinusoids(torch.arange(1 - span, span, device=keys.device), self.width, projection.dtype)
        if self.model.position_range:
            by_pair = table[pairs.flatten(1) + span - 1] @ projection.mT * scale
            return by_pair.view(len(projection), *pairs.shape[1:], self.heads, -1).movedim(3, 1)
        # Plain offsets repeat, so each is projected once.
        by_offset = (table @ projection.mT * scale).unflatten(2, (self.heads, -1)).transpose(1, 2)
        return by_offset[:, :, pairs[0] + span - 1]
