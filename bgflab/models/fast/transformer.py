"""The Transformer for a stack of runs. Its last layer computes only the answer positions."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from bgflab.models.fast import FastPath, Weights
from bgflab.models.positions import alibi_bias, rotated, sinusoids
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


class FastTransformer(FastPath):
    def __init__(self, model: Transformer) -> None:
        self.model = model
        self.width, self.heads, self.depth = model.hidden_size, model.num_heads, len(model.layers)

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
        """Dropout masks, in the order they are used. Each costs 16 random bits, not a float's draw."""
        rate = self.model.dropout.p
        if rate == 0:
            return []
        runs, batch_size, length = inputs.shape
        whole = 2 * (self.depth - 1) + (self.model.encoding == "sincos")
        positions = [self.model.padded_length(length)] * whole + [self.model.task.output_length(length)] * 2
        sizes = [batch_size * count * self.width for count in positions]
        bits = torch.empty(runs, -(-sum(sizes) // 4), dtype=torch.int64, device=inputs.device)
        for row, generator in zip(bits, generators, strict=True):
            row.random_(-(2**63), None, generator=generator)
        dropped = min(round(rate * 2**16), 2**16 - 1)
        draws = bits.view(torch.int16)[:, : sum(sizes)].to(self.model.readout.weight.dtype)
        masks = draws.ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))
        return [mask.view(runs, -1, self.width) for mask in masks.split(sizes, dim=1)]

    def logits(self, weights: Weights, inputs: Tensor, noise: Sequence[Tensor] = ()) -> Tensor:
        runs, batch_size, length = inputs.shape
        answers, masks = self.model.task.output_length(length), iter(noise)
        h = self._embedded(weights, self.model.one_hot(inputs), masks)
        for index in range(self.depth):
            layer, context = f"layers.{index}", h
            if index == self.depth - 1:
                h = h.unflatten(1, (batch_size, -1))[:, :, -answers:].flatten(1, 2)
            attended = self._attention(weights, f"{layer}.attention", h, context, batch_size)
            h = _norm(_residual(h, attended, masks), weights, f"{layer}.attention_norm")
            update = _linear(_linear(h, weights, f"{layer}.expand").relu_(), weights, f"{layer}.contract")
            h = _norm(_residual(h, update, masks), weights, f"{layer}.feed_forward_norm")
        return _linear(h, weights, "readout").view(runs, batch_size, answers, -1)

    def _embedded(self, weights: Weights, one_hot: Tensor, masks: Iterator[Tensor]) -> Tensor:
        table = weights["embedding.weight"].mT * math.sqrt(self.width)
        h = torch.bmm(one_hot.flatten(1, 2).to(table.dtype), table)
        if self.model.encoding != "sincos":
            return h
        countdown = torch.arange(one_hot.shape[2], 0, -1, device=h.device)
        h = (h.view(*one_hot.shape[:3], -1) + sinusoids(countdown, self.width, h.dtype)).flatten(1, 2)
        mask = next(masks, None)
        return h if mask is None else h * mask

    def _attention(self, weights: Weights, layer: str, h: Tensor, context: Tensor, batch_size: int) -> Tensor:
        """`h` holds the last positions of `context`, or all of them."""

        def by_head(x: Tensor, projection: str) -> Tensor:
            projected = _linear(x, weights, f"{layer}.{projection}")
            return projected.view(len(x) * batch_size, -1, self.heads, self.width // self.heads).transpose(
                1, 2
            )

        q, k, v = by_head(h, "query"), by_head(context, "key"), by_head(context, "value")
        keys = torch.arange(k.shape[2], device=h.device)
        queries = keys[-q.shape[2] :]
        if self.model.encoding == "rotary":
            q, k = rotated(q, queries), rotated(k, keys)
        if len(queries) <= _QUERY_BLOCK:
            mixed = self._mix(weights, layer, q, k, v, queries, keys)
        else:
            blocks = zip(q.split(_QUERY_BLOCK, dim=2), queries.split(_QUERY_BLOCK), strict=True)
            mixed = torch.cat([self._mix(weights, layer, part, k, v, at, keys) for part, at in blocks], dim=2)
        return _linear(mixed.transpose(1, 2).reshape(h.shape), weights, f"{layer}.output")

    def _mix(
        self, weights: Weights, layer: str, q: Tensor, k: Tensor, v: Tensor, queries: Tensor, keys: Tensor
    ) -> Tensor:
        if self.model.encoding == "relative":
            return self._mix_relative(weights, layer, q, k, v, queries, keys)
        bias = (
            alibi_bias(queries, keys, self.heads, q.dtype)[None] if self.model.encoding == "alibi" else None
        )
        return functional.scaled_dot_product_attention(q, k, v, bias)

    def _mix_relative(
        self, weights: Weights, layer: str, q: Tensor, k: Tensor, v: Tensor, queries: Tensor, keys: Tensor
    ) -> Tensor:
        content_bias, position_bias = weights[f"{layer}.content_bias"], weights[f"{layer}.position_bias"]
        runs, scale = len(content_bias), q.shape[-1] ** -0.5
        offsets = torch.arange(1 - len(keys), len(keys), device=q.device)
        by_offset = sinusoids(offsets, self.width, q.dtype) @ weights[f"{layer}.position.weight"].mT * scale
        by_offset = by_offset.unflatten(2, (self.heads, -1)).transpose(1, 2)
        by_pair = by_offset[:, :, queries[:, None] - keys + len(keys) - 1]

        q = q.unflatten(0, (runs, -1))
        position_scores = torch.einsum("rbhqd,rhqkd->rbhqk", q + position_bias[:, None, :, None], by_pair)
        content_scores = ((q + content_bias[:, None, :, None]) * scale).flatten(0, 1) @ k.mT
        scores = content_scores.unflatten(0, (runs, -1)) + position_scores
        return scores.flatten(0, 1).softmax(dim=-1) @ v
