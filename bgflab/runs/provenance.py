"""Where a run was computed: hardware, versions and commit. No host names or paths."""

import functools
import importlib.metadata
import json
import platform
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch

import bgflab


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{_processor()}, {threads} thread{'s' * (threads > 1)}"


def provenance(device: torch.device) -> dict[str, Any]:
    return {
        "hardware": hardware(device),
        "bgflab_version": bgflab.__version__,
        "torch_version": str(torch.__version__),
        "numpy_version": np.__version__,
        "python_version": platform.python_version(),
        "commit": commit(),
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


@functools.cache
def commit() -> str | None:
    """The commit of bgflab's own code, with "+changes" if it was edited since. None if unknown."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(Path(bgflab.__file__).parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        # Fails in a virtual environment that merely lies inside someone's repository.
        git("ls-files", "--error-unmatch", "__init__.py")
        return git("rev-parse", "--short=12", "HEAD") + "+changes" * bool(git("status", "--porcelain", "."))
    except (OSError, subprocess.CalledProcessError):
        pass
    try:
        origin = json.loads(importlib.metadata.distribution("bgflab").read_text("direct_url.json") or "{}")
        return origin["vcs_info"]["commit_id"][:12]
    except (importlib.metadata.PackageNotFoundError, KeyError):
        return None
