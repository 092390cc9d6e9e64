"""`bgflab bench`."""

from typing import Annotated

import typer

from bgflab._checks import InputError, whole_number
from bgflab.cli.arguments import Device


def bench(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            help="steps and optimizer (default), trained, train, cells, kernels, tasks, sudoku, memory, "
            "lengths, store, all."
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
