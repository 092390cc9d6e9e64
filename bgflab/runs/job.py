"""What a worker does: advance one stack for a while. It takes and returns bytes, and touches no store."""

import time
import traceback
import zlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

import cloudpickle
import torch
from torch import nn

from bgflab.runs import archive, behaviour
from bgflab.runs.continuation import last_state, live_print, takes_over
from bgflab.runs.grid import trainer_for
from bgflab.runs.identity import storable, training_of
from bgflab.runs.measurement import Measurement, Table
from bgflab.runs.provenance import provenance
from bgflab.training.devices import choose_device
from bgflab.training.methods.own import OwnOptimizer
from bgflab.training.result import Run
from bgflab.training.spec import RunSpec
from bgflab.training.trainer import Trainer


@dataclass(frozen=True)
class Job:
    specs: tuple[RunSpec, ...]
    measurements: tuple[Measurement, ...]
    device: str
    cuda_graphs: bool = False
    label: dict[str, Any] = field(default_factory=dict)
    checkpoint: bytes | None = None
    seconds: float = 0
    """How long to train before returning a checkpoint."""
    starts: tuple[bytes, ...] = ()
    """For a stack that has not begun: the last state of a shorter run, for each of its runs."""
    keeps_state: bool = False
    weights: bytes | None = None
    """If set, the one run is finished already and only the measurements are taken."""
    question: Literal["trace", "first_evaluation"] | None = None
    """If set, only this is found out about the one run."""


@dataclass(frozen=True)
class Outcome:
    """For one run. With an error, the rest is whatever was obtained before it."""

    record: dict[str, Any] | None = None
    weights: bytes | None = None
    measurements: dict[str, Table] = field(default_factory=dict)
    error: str | None = None
    state: bytes | None = None


@dataclass(frozen=True)
class Paused:
    checkpoint: bytes
    step: int
    seconds: float


_PAUSED: dict[Hashable, Trainer] = {}


def run_job(pickled_job: bytes) -> Any:
    """Paused, a list of outcomes, or the answer to a question. A string is an error that ended the stack."""
    # One thread, so that results do not depend on how many workers share the machine.
    torch.set_num_threads(1)
    try:
        job: Job = cloudpickle.loads(pickled_job)
        device = choose_device(job.device)

        def trace() -> behaviour.Trace:
            return behaviour.trace(lambda: cloudpickle.loads(pickled_job).specs[0], device)

        if job.question:
            return trace() if job.question == "trace" else _first_evaluation(job, device)
        result = _train(job, device) if job.weights is None else _measure_stored(job, job.weights, device)
        if (expected := job.specs[0].trace) and (changes := behaviour.changes_since(expected, trace())):
            return f"your code's {' and '.join(changes)} changed during the sweep; run it again"
        return result
    except (Exception, SystemExit):
        return traceback.format_exc()


def _first_evaluation(job: Job, device: torch.device) -> list[float]:
    trainer = trainer_for(job.specs, device)
    while not trainer.is_done and not trainer.histories[0]:
        trainer.advance()
    if not trainer.histories[0]:
        trainer.results()  # It evaluates a run that is shorter than one interval.
    return next(iter(trainer.histories[0]), [])


def _measure_stored(job: Job, weights: bytes, device: torch.device) -> list[Outcome]:
    model = job.specs[0].build_model()
    model.load_state_dict(archive.unpack(weights))
    tables, error = _measure(job, model.to(device).eval(), job.specs[0])
    return [Outcome(measurements=tables, error=error)]


def _trainer(job: Job, device: torch.device, checkpoint: bytes | None) -> Trainer:
    trainer = trainer_for(job.specs, device, job.cuda_graphs)
    trainer.probes = {each.key: each.probe(trainer) for each in job.measurements if each.watches_training}
    if checkpoint and (state := archive.unpack(checkpoint)):
        trainer.load_state_dict(state)
    return trainer


def _place(job: Job, checkpoint: bytes) -> Hashable:
    return job.device, job.cuda_graphs, len(checkpoint), zlib.crc32(checkpoint)


def _paused_trainer(job: Job) -> Trainer | None:
    """The one that made the job's checkpoint, if it is still here: it has captured its graphs."""
    trainer = _PAUSED.pop(_place(job, job.checkpoint), None) if _PAUSED and job.checkpoint else None
    _PAUSED.clear()
    return trainer


def _train(job: Job, device: torch.device) -> Paused | list[Outcome]:
    deadline = time.monotonic() + job.seconds
    trainer = _paused_trainer(job) or _trainer(job, device, job.checkpoint)
    if job.starts and not takes_over(trainer, list(map(archive.unpack, job.starts))):
        trainer = _trainer(job, device, None)
    while not trainer.is_done:
        trainer.advance()
        if time.monotonic() > deadline and not trainer.is_done:
            if checkpoint := _faithful_checkpoint(job, trainer):
                if trainer.stack.uses_graphs and not job.specs[0].has_own_parts:
                    _PAUSED[_place(job, checkpoint)] = trainer
                return Paused(checkpoint, trainer.step, trainer.seconds)
            deadline = float("inf")

    states = [_packed_state(trainer, index) if job.keeps_state else None for index in range(len(job.specs))]
    outcomes = []
    for index, (spec, run) in enumerate(zip(job.specs, trainer.results(), strict=True)):
        tables, error = ({}, None) if run.diverged else _measure(job, run.model, spec)
        tables |= {key: _rounded(probe.table(index)) for key, probe in trainer.probes.items()}
        record = _record(spec, run, trainer)
        weights = archive.pack(run.model.state_dict(), training_of(record))
        outcomes.append(Outcome(record, weights, tables, error, None if run.diverged else states[index]))
    return outcomes


def _packed_state(trainer: Trainer, run: int) -> bytes | None:
    """None also if a user's optimizer holds what a store cannot."""
    try:
        return archive.pack(state, {"step": trainer.step}) if (state := last_state(trainer, run)) else None
    except TypeError:
        return None


def _faithful_checkpoint(job: Job, trainer: Trainer) -> bytes | None:
    """None if a user's model or optimizer holds state that a checkpoint would lose."""
    if not job.specs[0].has_own_parts:
        return archive.pack(trainer.state_dict(), job.label | {"step": trainer.step})
    try:
        checkpoint = archive.pack(trainer.state_dict(), job.label | {"step": trainer.step})
        resumed = _trainer(job, trainer.stack.device, checkpoint)
    except Exception:
        return None
    return checkpoint if live_print(trainer) == live_print(resumed) else None


def _measure(job: Job, model: nn.Module, spec: RunSpec) -> tuple[dict[str, Table], str | None]:
    tables, error = {}, None
    for measurement in job.measurements:
        try:
            if not measurement.watches_training:
                tables[measurement.key] = _rounded(measurement.take(model, spec))
        except Exception:
            error = traceback.format_exc()
    return tables, error


def _rounded(table: Table) -> Table:
    """Six digits keep committed stores small."""
    return storable(
        {
            name: [float(f"{v:.6g}") if isinstance(v, float) else v for v in column]
            for name, column in table.items()
        }
    )


def _is_plain(value: Any) -> bool:
    """Whether the stored form of a setting can stand in for it."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return bool(isinstance(stored := storable(value), type(value)) and stored == value)


def _short_loss(spec: RunSpec, run: Run) -> float | None:
    """On the CPU, where a model is loaded. None for one that cannot run there."""
    if not (spec.task_fingerprint or spec.architecture.fingerprint):
        return None
    try:
        return storable(behaviour.short_loss(run.model.cpu(), spec.task, spec.protocol.lengths))
    except Exception:
        return None


def _record(spec: RunSpec, run: Run, trainer: Trainer) -> dict[str, Any]:
    settings = dict(run.settings)
    if isinstance(trainer.updater, OwnOptimizer) and "optimizer_lr" not in settings:
        settings.setdefault("optimizer_lr" if "model_lr" in settings else "lr", trainer.updater.first_rate)
    code = {
        "task": spec.task_fingerprint,
        "model": spec.architecture.fingerprint,
        "optimizer": spec.method.fingerprint,
    }
    return {
        "settings": storable(settings),
        "model_settings": list(spec.model_settings),
        "own_parts": {role: value for role, value in code.items() if value},
        "own_settings": [name for name, value in spec.model_settings.items() if not _is_plain(value)],
        "summary": storable(run.summary),
        "short_loss": _short_loss(spec, run),
        "provenance": provenance(trainer.stack.device) | {"kernels": trainer.stack.uses_kernels},
        "history": _rounded({name: run.history[name].tolist() for name in run.history.columns}),
    }
