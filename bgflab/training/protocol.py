"""How a run is trained and scored."""

from typing import Self

from pydantic import Field, model_validator

from bgflab._checks import Options
from bgflab.tasks.confounds import Confound


class Protocol(Options):
    """The defaults are the paper's."""

    steps: int = Field(default=100_000, ge=1, le=10**8)
    batch_size: int = Field(default=128, ge=1, le=10**6)
    train_length: int = Field(default=40, ge=1, le=10**5)
    """Each step draws one length from 1 to this."""
    test_length: int = Field(default=100, ge=1, le=10**6)
    test_examples: int = Field(default=256, ge=1, le=10**6)
    eval_every: int = Field(default=100, ge=1)
    max_grad_norm: float | None = Field(default=1.0, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)
    length_seed: int = Field(default=0, ge=0, lt=2**63)
    confound: Confound | None = None
    confound_rate: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _require_a_confound_for_a_rate(self) -> Self:
        if self.confound_rate and self.confound is None:
            raise ValueError("confound_rate needs a confound, 'label_cue' or 'length'")
        return self


PARTS = ("task", "model", "optimizer")
_ARGUMENTS = ("device", "progress", "cuda_graphs", "store", "measure", "workers", "scheduler")
RESERVED_NAMES = (*PARTS, *_ARGUMENTS, *Protocol.model_fields)
