"""The cost of a BGF step in a user's own loop."""

from typing import Any

import pandas as pd
import torch

from bgflab.bench.timing import seconds_per_call
from bgflab.optim import BGF

_VARIANTS: dict[str, tuple[dict[str, Any], float]] = {
    "ema=0.98": ({"ema": 0.98, "window": 10}, 2.0),
    "window=10": ({"window": 10}, 2.5),
    "window=100": ({"window": 100}, 2.5),
}


def _parameters(device: torch.device) -> list[torch.nn.Parameter]:
    """Those of a 13-layer Transformer of width 256: 10.3 million, in 156 tensors."""
    layers = torch.nn.ModuleList(torch.nn.TransformerEncoderLayer(256, 4, 1024) for _ in range(13))
    parameters = list(layers.to(device).parameters())
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters


def optimizer_steps(device: torch.device, seconds: float) -> pd.DataFrame:
    """Milliseconds per optimizer step on 10 million parameters, beside torch.optim.Adam(foreach=True)"""
    adam, rows = torch.optim.Adam(_parameters(device), foreach=True), []
    for name, (settings, limit) in _VARIANTS.items():
        optimizer = BGF(_parameters(device), foreach=True, **settings)
        for _ in range(settings["window"]):
            optimizer.step()
        plain, ours = seconds_per_call([adam.step, optimizer.step], device, seconds)
        rows.append(
            {"BGF": name, "Adam": 1e3 * plain, "bgflab": 1e3 * ours, "ratio": ours / plain, "limit": limit}
        )
    return pd.DataFrame(rows)
