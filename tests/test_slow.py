import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT, run_command

from bgflab import studies

pytestmark = pytest.mark.slow

WITHOUT_A_CLONE = """
import bgflab
print(len(bgflab.studies.load("main_benchmark")))
print(bgflab.compare("MD", "rnn", ["adam", "bgf"], store="mine").runs["is_baseline"].all())
"""


def test_bgf_solves_the_headline_far_more_often_than_adam(tmp_path):
    """Rounding redraws each seed. After the stored 21 and 2 of 24, a lead under 8 has a chance of 1 in 200.

    That is the beta-binomial prediction from flat priors.
    """
    subprocess.run([sys.executable, "-m", "bgflab", "sweep", "quickstart", "--store", tmp_path], check=True)
    solved = studies.load("quickstart", store=tmp_path).groupby("optimizer")["solved"].agg(["sum", "size"])
    assert solved["size"].tolist() == [24, 24]
    assert solved["sum"]["bgf"] - solved["sum"]["adam"] >= 8


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_runs_the_demo(source, tmp_path):
    def run(*command):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "env")
    run(tmp_path / "env/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", package)
    adam, bgf = map(int, re.findall(r"(\d) of 6 seeds", run(tmp_path / "env/bin/bgflab", "demo")))
    assert bgf > adam
    assert (tmp_path / "bgflab_demo.png").stat().st_size > 10_000
    assert run(tmp_path / "env/bin/python", "-c", WITHOUT_A_CLONE).split() == ["720", "True"]
    assert source == "git" or package.stat().st_size < 10e6


def test_the_other_benchmarks_run():
    output = run_command("bench", "train", "cells", "optimizer", "store", "--seconds", 0.02)
    rows = re.findall(r"(?m)^ *(\S+)(?: +\d+)?(?: +\d+\.\d\d)+$", output)
    models = ["rnn", "lstm", "stack_rnn", "tape_rnn", "transformer_none"]
    assert rows == ["rnn", "lstm", *models, "ema=0.98", "window=10", "window=100", "100", "1000"]
