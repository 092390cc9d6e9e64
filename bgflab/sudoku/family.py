"""The one place where Sudoku plugs into training and sweeps."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from bgflab._checks import InputError, fold
from bgflab.models.registry import Architecture
from bgflab.sudoku.language import HIDDEN_SINGLE, text_length
from bgflab.sudoku.spec import LENGTH_SETTINGS, SUDOKU_MODEL, Curriculum, CurriculumSpec
from bgflab.sudoku.task import Sudoku
from bgflab.sudoku.trainer import CurriculumTrainer
from bgflab.training.cost import Cost
from bgflab.training.family import Family
from bgflab.training.keywords import Axes, LoopSettings, combinations, require_one_owner, variants
from bgflab.training.methods import Method
from bgflab.training.protocol import YIELDING
from bgflab.training.spec import RunSpec
from bgflab.training.trainer import Trainer

_PAPERS_RATE = 1e-4


class SudokuFamily(Family):
    task_name, model_name, protocol_name = Sudoku.name, SUDOKU_MODEL.name, "curriculum"
    spec_type = CurriculumSpec
    settings = tuple(name for name in Curriculum.model_fields if name not in (*LENGTH_SETTINGS, "steps"))
    default_optimizer = "adam"

    def architectures(self, models: Sequence[Any]) -> list[Architecture]:
        return [SUDOKU_MODEL]

    def specs(self, axes: Axes, methods: Sequence[Method]) -> list[RunSpec]:
        for name in axes.get("model", [None]):
            if name is not None and fold(str(name)) not in (fold(self.model_name), "transformer"):
                raise InputError(f"the model for sudoku is {self.model_name!r}, got {name!r}")
        for key in axes.keys() & set(LENGTH_SETTINGS) - {name for each in methods for name in each.arguments}:
            raise InputError(f"{key} is not a setting of sudoku")
        loop = LoopSettings(axes, [key for key in axes if key in (*self.settings, "steps")])
        others = {key: axes[key] for key in axes if key in YIELDING or key not in (*self.settings, "steps")}
        for key in others:
            require_one_owner(key, [SUDOKU_MODEL], methods, self.settings)
        rated = {"lr": [_PAPERS_RATE], **others}
        tuned = [
            (each, options)
            for each in methods
            for options in variants(each, "optimizer", others if each.fingerprint else rated)
        ]
        return [
            CurriculumSpec(Sudoku(dict(sizes)["board_size"]), SUDOKU_MODEL, sizes, method, tuning, protocol)
            for sizes, (method, tuning) in itertools.product(variants(SUDOKU_MODEL, "model", others), tuned)
            for protocol in combinations(Curriculum, "sudoku", loop.beside(method))
        ]

    def cost(self, spec: CurriculumSpec) -> Cost:
        options: Any = spec.model_options
        width, wide = options.hidden_size, options.feed_forward
        tokens = spec.protocol.batch_size * (spec.size**2 + text_length(spec.size, HIDDEN_SINGLE))
        weights = options.num_layers * width * (4 * width + 2 * wide)
        kept = options.num_layers * tokens * (10 * width + 2 * wide)
        copies = spec.method.updater.weight_copies(spec.method_options)
        return Cost(weights * tokens, 4 * (weights * copies + kept))

    def trainer(self, specs: Sequence[CurriculumSpec], device: torch.device, cuda_graphs: bool) -> Trainer:
        return CurriculumTrainer(specs, device, cuda_graphs)
