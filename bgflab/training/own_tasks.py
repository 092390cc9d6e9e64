"""Accepts a user's own task wherever a task's name is accepted."""

from typing import Any

import torch
from torch import nn

from bgflab import tasks
from bgflab._checks import InputError, whole_number
from bgflab.models.answers import Answering
from bgflab.tasks.confounds import LabelCue
from bgflab.training.copying import copy_of
from bgflab.training.fingerprint import fingerprint
from bgflab.training.importing import imported

_LENGTH = 11


def find_task(value: Any) -> tasks.Task:
    value = imported(value)
    if isinstance(value, type) and issubclass(value, tasks.Task):
        try:
            value = value()
        except TypeError as error:
            raise InputError(f"cannot build the task: {error}") from error
    task = tasks.get(value)
    for size in ("input_size", "output_size"):
        whole_number(f"{task.name}.{size}", getattr(task, size, None))
    return task


def is_built_in(task: tasks.Task) -> bool:
    return task.name in tasks.TASKS and type(task) is type(tasks.get(task.name)) and not vars(task)


def task_fingerprint(task: tasks.Task) -> str:
    """Empty for bgflab's own tasks, which their names identify."""
    return "" if is_built_in(task) else fingerprint(task)


def label_of(task: tasks.Task) -> str:
    """Its name. An instance that was not given one of its own shows its public attributes too."""

    def shown(value: Any) -> str:
        return repr(value) if isinstance(value, int | float | str | None) else f"#{fingerprint(value)[:6]}"

    attributes = [f"{name}={shown(value)}" for name, value in vars(task).items() if name[0] != "_"]
    return task.name + f"({', '.join(attributes)})" * (bool(attributes) and "name" not in vars(task))


def remember_task(model: nn.Module, task: tasks.Task) -> None:
    vars(model)["_bgflab_task"] = task


def task_of(model: nn.Module) -> tasks.Task | None:
    """The task that a model was built for, if it is known."""
    task = getattr(model, "_bgflab_task", None) or getattr(model, "task", None)
    return task if isinstance(task, tasks.Task) else None


def task_for(model: nn.Module, task: Any) -> tasks.Task:
    """The task to score a model on: the given one if its tokens fit, or else the one it was built for."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be an nn.Module, such as run.model, got {type(model).__name__}")
    if reason := getattr(model, "why_not_evaluated", None):
        raise InputError(reason)
    built_for = task_of(model)
    if task is None and built_for is None:
        raise InputError("this model does not say which task it is for; pass task=")
    chosen = find_task(built_for if task is None else task)
    if isinstance(built_for, LabelCue) and not isinstance(chosen, LabelCue):
        chosen = LabelCue(chosen, 0)
    require_fitting(model, chosen)
    return chosen


def require_fitting(model: nn.Module, task: tasks.Task) -> None:
    if (built_for := task_of(model)) is None:
        return
    first, second = ((t.input_size, t.output_size, t.output_length(_LENGTH)) for t in (built_for, task))
    if first != second and (isinstance(model, Answering) or not _was_refitted(model, task)):
        names = [t.name + " with a label cue" * isinstance(t, LabelCue) for t in (built_for, task)]
        raise InputError(f"the model was built for {names[0]}, whose tokens do not fit {names[1]}")


@torch.no_grad()
def _was_refitted(model: nn.Module, task: tasks.Task) -> bool:
    """A user's model may have been given new layers. On a GPU, a token out of range would be fatal."""
    try:
        logits = copy_of(model).cpu().eval()(torch.full((1, _LENGTH), task.input_size - 1))
    except (IndexError, RuntimeError):
        return False
    return bool(logits.shape[-1] == task.output_size == logits.numel() / task.output_length(_LENGTH))
