"""Compiles the kernels on first use, for this CPU, and keeps the result in the user's cache."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

_SOURCES = Path(__file__).parent
# On AMD CPUs, GCC would leave some multiply-adds unfused, and round differently. Clang ignores the second.
_ALWAYS_FUSED = ("-ffp-contract=fast", "--param=avoid-fma-max-bits=0")
_FLAGS = ("-std=c++17", "-O3", *_ALWAYS_FUSED, "-fno-math-errno", "-fno-exceptions", "-fPIC")
_FOR_THIS_CPU = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"


def kernels() -> ctypes.CDLL | None:
    """None if they are switched off, or cannot be built here."""
    if os.environ.get("BGFLAB_COMPILE", "").strip().lower() in ("0", "no", "off", "false"):
        return None
    return _loaded(os.environ.get("CXX") or "c++")


@functools.cache
def _loaded(compiler: str) -> ctypes.CDLL | None:
    try:
        command = [*shlex.split(compiler), *_FLAGS, _FOR_THIS_CPU]
        if sys.platform == "win32" or not shutil.which(command[0]):
            return None
        return _from_cache_or_built(command)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        reason = (getattr(error, "stderr", None) or str(error)).strip()[-300:]
        warnings.warn(
            f"{compiler} could not build bgflab's CPU kernels, so the slower PyTorch path is used. "
            f"Set CXX to another compiler, or BGFLAB_COMPILE=0 not to try. The cause: {reason}",
            RuntimeWarning,
            stacklevel=1,
        )
        return None


def _from_cache_or_built(command: list[str]) -> ctypes.CDLL:
    # The macros name the compiler's version and the CPU's instructions, so machines can share a home.
    macros = _output([*command, "-E", "-dM", "-x", "c++", os.devnull])
    sources = [path.read_text() for pattern in ("*.h", "*.cpp") for path in sorted(_SOURCES.glob(pattern))]
    key = hashlib.sha256(repr((command, sorted(macros.splitlines()), sources)).encode()).hexdigest()[:16]
    cached = (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "bgflab" / f"kernels-{key}.so"
    )
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(cached))
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        workshop = tempfile.TemporaryDirectory(dir=cached.parent)
    except OSError:
        workshop = tempfile.TemporaryDirectory()
    with workshop as directory:
        built = Path(directory, cached.name)
        _output([*command, "-shared", str(_SOURCES / "run.cpp"), "-o", str(built)])
        library = ctypes.CDLL(str(built))
        with contextlib.suppress(OSError):
            built.replace(cached)
    return library


def _output(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
