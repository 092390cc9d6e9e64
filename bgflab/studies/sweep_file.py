"""Reads a study from a TOML file."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from bgflab._checks import InputError, fold, unknown
from bgflab.analysis import measurements_from
from bgflab.runs.grid import meaningful_keys
from bgflab.studies.study import CUSTOM, SCALES, Scale, Study

_SECTIONS = ("measure", "grid", "scale")
_SLIPS = {
    r"[^\S \t]|[\u200b-\u200f\ufeff]": "It has a no-break space or other hidden character; type it anew.",
    "[\u2018-\u201e]": "Write straight quotation marks.",
    "[−–]": "Write a plain minus sign.",
    r"\b(True|False)\b": "Write true and false in lower case.",
    r"[=\[,]\s*(None|none|null)\b": 'Write "none", with quotation marks.',
}


def read_sweep_file(path: Path) -> Study:
    try:
        raw = path.read_bytes()
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        return _study(path, tomllib.loads(text))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_offending_line(text, error)}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _offending_line(text: str, error: tomllib.TOMLDecodeError) -> str:
    # Before Python 3.14 only the message has the place. Without one, the fault is at the end.
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    hints = (hint for pattern, hint in _SLIPS.items() if re.search(pattern, line))
    return f"\n  {line[:200]}" + "".join(f"\n{hint}" for hint in hints)


def _study(path: Path, content: dict[str, Any]) -> Study:
    overrides = content.pop("scale", {})
    if not isinstance(overrides, dict) or not all(isinstance(each, dict) for each in overrides.values()):
        raise InputError("scale must hold tables such as [scale.smoke]; choose one with --scale")
    scales = {CUSTOM: _scale(content, {})}
    for label, override in overrides.items():
        if fold(label) not in SCALES:
            raise unknown("scale", label, SCALES)
        scales[fold(label)] = _scale(content, override)
    return Study(path.stem, scales, CUSTOM, str(path))


def _scale(content: dict[str, Any], override: dict[str, Any]) -> Scale:
    """A [[grid]] overrides the top level, and a scale overrides both."""
    merged = content | override
    grids = merged.get("grid", [{}])
    grids = [grids] if isinstance(grids, dict) else grids
    if not isinstance(grids, list) or not grids or not all(isinstance(grid, dict) for grid in grids):
        raise InputError("grid must be written as one or more [[grid]] tables")
    for grid in grids:
        if "measure" in grid:
            raise InputError("measure applies to the whole file; put it above the first [[grid]]")
    shared, final = (
        {k: v for k, v in part.items() if k not in ("measure", "grid")} for part in (content, override)
    )
    complete = [{k: _with_none(v) for k, v in (shared | grid | final).items()} for grid in grids]
    for key, value in (item for grid in complete for item in grid.items()):
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, dict) or fold(key).startswith("measure"):
            raise unknown("section", key, _SECTIONS)
    # A setting meant for all grids is left out of those that it means nothing to, unless that is all of them.
    meaningful = list(map(meaningful_keys, complete))
    used_somewhere = set().union(*meaningful)
    for whole, own, keys in zip(complete, grids, meaningful, strict=True):
        for key in (used_somewhere & whole.keys()) - keys - own.keys():
            del whole[key]
    return Scale(complete, measurements_from(merged.get("measure", [])))


def _with_none(value: Any) -> Any:
    """TOML has no None."""
    if isinstance(value, list):
        return list(map(_with_none, value))
    return None if isinstance(value, str) and value.lower() == "none" else value
