"""BGF and the optimizers it is compared with. This package needs nothing but torch."""

from bgflab.optim._bgf import BGF, BGFWrapper

__all__ = ["BGF", "BGFWrapper"]
