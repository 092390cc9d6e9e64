"""Re-executes notebooks in place, and writes the picture of each cell tagged `figure:NAME` to figures/."""

import argparse
import base64
import io
import json
import re
import sys
from os.path import relpath
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from PIL import Image

_SETTING = re.compile(r'^STORE, SCALE = "(.*)", "(.*)"$', re.MULTILINE)


def point_at(notebook: Any, home: Path, store: Path | None, scale: str | None) -> None:
    """Rewrites the line that says which runs a notebook reads."""

    def line(found: re.Match[str]) -> str:
        folder = Path(relpath(store.expanduser(), home)).as_posix() if store else found[1]
        return f"STORE, SCALE = {json.dumps(folder)}, {json.dumps(scale or found[2])}"

    for cell in notebook.cells:
        cell.source = _SETTING.sub(line, cell.source)


def shrink_pictures(notebook: Any) -> None:
    """To 256 colours, which a plot does not miss, and a third of the size."""
    for output in (each for cell in notebook.cells for each in cell.get("outputs", [])):
        if picture := output.get("data", {}).get("image/png"):
            smaller = io.BytesIO()
            Image.open(io.BytesIO(base64.b64decode(picture))).convert("RGB").quantize(
                method=Image.Quantize.MAXCOVERAGE
            ).save(smaller, "png", optimize=True)
            output["data"]["image/png"] = base64.b64encode(smaller.getvalue()).decode()


def figures_in(notebook: Any) -> dict[str, bytes]:
    """Empty where a cell found nothing to draw."""
    return {
        f"{tag.removeprefix('figure:')}.png": base64.b64decode(
            "".join(output.get("data", {}).get("image/png", "") for output in cell.outputs)
        )
        for cell in notebook.cells
        for tag in cell.metadata.get("tags", [])
        if tag.startswith("figure:")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--store", type=Path)
    parser.add_argument("--scale", choices=["smoke", "laptop", "paper"])
    arguments, failed = parser.parse_args(), []
    for path in arguments.notebooks:
        notebook = nbformat.read(path, as_version=4)
        point_at(notebook, path.parent, arguments.store, arguments.scale)
        options: Any = {"record_timing": False, "coalesce_streams": True}
        try:
            NotebookClient(notebook, resources={"metadata": {"path": path.parent}}, **options).execute()
        except CellExecutionError as error:
            failed.append(path.name)
            print(f"{path.name} is unchanged. {error.ename}: {error.evalue}", flush=True)
            continue
        shrink_pictures(notebook)
        nbformat.write(notebook, path)
        for name, picture in figures_in(notebook).items():
            file = path.parent.parent / "figures" / name
            file.unlink(missing_ok=True)
            if picture:
                file.write_bytes(picture)
        print(f"{path.name} is written.", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
