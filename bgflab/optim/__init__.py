"""BGF, its rivals and synaptic intelligence. This package needs nothing but torch."""

from bgflab.optim._bgf import BGF, BGFWrapper
from bgflab.optim._perturbing import LPFSGD, SAM
from bgflab.optim._swad import SWAD
from bgflab.optim._synaptic import SynapticIntelligence

__all__ = ["BGF", "LPFSGD", "SAM", "SWAD", "BGFWrapper", "SynapticIntelligence"]
