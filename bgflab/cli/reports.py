"""`bgflab bench` and `bgflab figures`."""

from pathlib import Path
from typing import Annotated

import typer

from bgflab._checks import InputError, whole_number
from bgflab.cli.arguments import Device


def bench(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            help="steps and optimizer (the default), train, tasks, memory, lengths, store, or all."
        ),
    ] = None,
    device: Device = "auto",
    threads: Annotated[int, typer.Option(help="CPU threads.")] = 1,
    seconds: Annotated[float, typer.Option(help="How long to spend on each timing.")] = 3.0,
) -> None:
    """Measure speed and memory beside plain PyTorch. Use an idle machine."""
    import torch

    from bgflab.bench import PARTS
    from bgflab.runs.provenance import hardware
    from bgflab.training.devices import choose_device

    names = PARTS.names() if parts == ["all"] else parts or ["steps", "optimizer"]
    chosen_parts, chosen = [PARTS.get(name) for name in names], choose_device(device)
    if not 0 < seconds <= 3600:
        raise InputError(f"seconds must be above 0 and at most 3600, got {seconds}")
    torch.set_num_threads(whole_number("threads", threads))
    typer.echo(f"{hardware(chosen)}, torch {torch.__version__}")
    for part in chosen_parts:
        typer.echo(f"\n{part.__doc__}")
        typer.echo(part(chosen, seconds).to_string(index=False, float_format="{:.2f}".format))


def figures(
    store: Annotated[Path, typer.Option(help="The directory of results.")] = Path("data/results"),
    output: Annotated[Path, typer.Option(help="The directory to draw into.")] = Path("figures"),
    scale: Annotated[str, typer.Option(help="Of every figure but the headline.")] = "laptop",
    paper: Annotated[Path, typer.Option(help="The directory of the paper's tables.")] = Path("data/paper"),
) -> None:
    """Redraw the project's figures from stored runs. Those whose runs are missing are named and skipped."""
    import matplotlib

    matplotlib.use("agg")
    import matplotlib.pyplot as plt

    from bgflab.plots.style import save
    from bgflab.reports.gallery import all_figures
    from bgflab.runs import StoreError

    saved = 0
    for name, figure in all_figures(store, scale, paper):
        if isinstance(figure, StoreError):
            typer.echo(f"Skipped {name}: {figure}", err=True)
            continue
        save(figure, output / f"{name}.png", dpi=130 if name == "headline" else 100)
        plt.close(figure)
        typer.echo(f"Saved {output / f'{name}.png'}")
        saved += 1
    if not saved:
        raise StoreError(f"{store} has the runs of no figure")
