"""The optimizers that `train` knows by name, in the form that steps a whole stack at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bgflab._checks import Component, Options, Registry
from bgflab.training.methods import adam, perturbing, swad
from bgflab.training.methods.base import Updater


@dataclass(frozen=True, kw_only=True)
class Method(Component):
    updater: type[Updater]
    factory: Callable[..., Any] | None = field(default=None, compare=False)


METHODS = Registry[Method]("optimizer")


def _register(name: str, options: type[Options], updater: type[Updater], *aliases: str) -> None:
    METHODS.add(name, Method(name=name, options=options, updater=updater), *aliases)


_register("adam", adam.AdamOptions, adam.StackedAdam)
_register("adamw", adam.AdamWOptions, adam.StackedAdam)
_register("bgf", adam.BGFOptions, adam.StackedAdam)
_register("bgf_ema", adam.EMAOptions, adam.StackedAdam, "ema")
_register("add", adam.AddOptions, adam.StackedAdam, "grokfast")
_register("sam", perturbing.SAMOptions, perturbing.StackedSAM)
_register("lpf_sgd", perturbing.LPFOptions, perturbing.StackedLPF, "lpf")
_register("swad", swad.SWADOptions, swad.StackedSWAD)
