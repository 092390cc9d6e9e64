"""The optimizers that `train` knows by name, in the form that steps a whole stack at once."""

from dataclasses import dataclass

from bgflab._checks import Options, Registry
from bgflab.training.methods import adam
from bgflab.training.methods.base import Updater


@dataclass(frozen=True)
class Method:
    name: str
    options: type[Options]
    updater: type[Updater]


METHODS = Registry[Method]("optimizer")


def _register(name: str, options: type[Options], updater: type[Updater], *aliases: str) -> None:
    METHODS.add(name, Method(name, options, updater), *aliases)


_register("adam", adam.AdamOptions, adam.StackedAdam)
_register("adamw", adam.AdamWOptions, adam.StackedAdam)
_register("bgf", adam.BGFOptions, adam.StackedAdam)
_register("bgf_ema", adam.EMAOptions, adam.StackedAdam, "ema")
_register("add", adam.AddOptions, adam.StackedAdam, "grokfast")
