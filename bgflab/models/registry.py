"""Every model: its settings, its readable module and its fast path."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from bgflab._checks import Component, Options, Registry
from bgflab.models import as_built, call_stack, cellular, deep, memory, recurrent, transformer
from bgflab.models.fast import FastPath
from bgflab.models.fast.cells import FastLSTM, FastRNN
from bgflab.models.fast.stack import FastStackRNN
from bgflab.models.fast.tape import FastTapeRNN
from bgflab.models.fast.transformer import FastTransformer


@dataclass(frozen=True, kw_only=True)
class Architecture(Component):
    build: Callable[..., Any] = field(compare=False)
    """From a task, options and a generator, and for a task with lengths, the kind of answer."""
    has_fast_path: bool = False


MODELS = Registry[Architecture]("model")
_FAST_PATHS: dict[type, Callable[[Any], FastPath]] = {}


def _register(
    name: str, module: type, options: type[Options], fast: Callable[[Any], FastPath], *aliases: str
) -> None:
    build = functools.partial(as_built.outlined, module)
    MODELS.add(name, Architecture(name=name, options=options, build=build, has_fast_path=True), *aliases)
    _FAST_PATHS[module] = fast


def _register_transformer(encoding: str, module: type, options: type[Options], *aliases: str) -> None:
    _register(f"transformer_{encoding}", module, options, FastTransformer, f"tf_{encoding}", *aliases)


_register("rnn", recurrent.RNN, recurrent.RecurrentOptions, FastRNN)
_register("lstm", recurrent.LSTM, recurrent.RecurrentOptions, FastLSTM)
_register("stack_rnn", memory.StackRNN, memory.StackOptions, FastStackRNN)
_register("tape_rnn", memory.TapeRNN, memory.TapeOptions, FastTapeRNN)
_register_transformer("none", transformer.Transformer, transformer.TransformerOptions)
_register_transformer("sincos", transformer.SinCosTransformer, transformer.SinusoidOptions)
_register_transformer("alibi", transformer.AlibiTransformer, transformer.PositionOptions)
# The paper's "TF (Rot)" is Transformer-XL's relative encoding, not the rotary one.
_register_transformer("relative", transformer.RelativeTransformer, transformer.SinusoidOptions, "tf_rot")
_register_transformer("rotary", transformer.RotaryTransformer, transformer.RotaryOptions)
for _unlisted in (
    Architecture(name="deep_lstm", options=deep.DeepLSTMOptions, build=deep.DeepLSTM),
    Architecture(name="decoder", options=deep.DecoderOptions, build=deep.Decoder),
    Architecture(name="cellular_rnn", options=cellular.CellularOptions, build=cellular.CellularRNN),
    Architecture(name="call_stack_rnn", options=call_stack.CallStackOptions, build=call_stack.CallStackRNN),
):
    MODELS.add(_unlisted.name, _unlisted, listed=False)


def fast_path(model: torch.nn.Module) -> FastPath | None:
    """The fast path for models like this one, unless a subclass, a hook or an edit may have changed it."""
    make = _FAST_PATHS.get(type(model))
    return make(model) if make and model.answers == "blanks" and as_built.is_unchanged(model) else None
