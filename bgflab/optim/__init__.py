"""BGF and the optimizers it is compared with. This package needs nothing but torch."""

from bgflab.optim._bgf import BGF, BGFWrapper
from bgflab.optim._perturbing import LPFSGD, SAM
from bgflab.optim._swad import SWAD

__all__ = ["BGF", "LPFSGD", "SAM", "SWAD", "BGFWrapper"]
