"""The paper's headline: an RNN on Missing Duplicate, under Adam and under BGF."""

from typing import Any

from bgflab.analysis.lengths import AccuracyByLength
from bgflab.studies.main_benchmark import MEASUREMENTS
from bgflab.studies.study import Scale, Study, smoke

_HEADLINE = {"task": "missing_duplicate", "model": "rnn", "optimizer": ["adam", "bgf"], "balance": 0.2}

# The paper's learning rate and the highest balance it tries, at a quarter of its width and batch size.
# Chosen on seeds 100 to 111.
DEMO: dict[str, Any] = _HEADLINE | {"hidden_size": 64, "batch_size": 32, "steps": 8_000, "balance": 0.3}

_BY_LENGTH = (AccuracyByLength(lengths=(10, 20, 40, 41, 50, 70, 100, 200, 500, 1000)),)

STUDY = Study(
    "quickstart",
    {
        "smoke": Scale(smoke([DEMO]), (AccuracyByLength(lengths=(5, 8), examples=16),)),
        "laptop": Scale([DEMO | {"seed": range(24)}], _BY_LENGTH),
        # The runs of `paper_size_rnn` and of the queue.
        "paper": Scale([_HEADLINE | {"steps": 10_000, "seed": range(30)}], MEASUREMENTS, varies_lengths=True),
    },
)
