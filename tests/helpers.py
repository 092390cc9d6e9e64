from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests" / "data" / "reference"


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def tiny(model):
    """Settings that make any model quick."""
    if model.startswith("transformer"):
        return {"hidden_size": 16, "num_layers": 2, "num_heads": 4}
    return {"hidden_size": 16}
