"""Which loop trains a stack."""

from collections.abc import Sequence

import torch

from bgflab.training.curriculum.spec import CurriculumSpec
from bgflab.training.curriculum.trainer import CurriculumTrainer
from bgflab.training.spec import RunSpec
from bgflab.training.trainer import Trainer

AnyTrainer = Trainer | CurriculumTrainer


def trainer_for(specs: Sequence[RunSpec], device: torch.device, cuda_graphs: bool = False) -> AnyTrainer:
    if curricula := [spec for spec in specs if isinstance(spec, CurriculumSpec)]:
        return CurriculumTrainer(curricula, device)
    return Trainer(specs, device, cuda_graphs)
