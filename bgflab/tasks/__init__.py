"""The 15 tasks of "Neural Networks and the Chomsky Hierarchy"."""

from bgflab._checks import InputError, Registry, fold
from bgflab.tasks import binary, composition, confounds, modular, regular, stack, strings
from bgflab.tasks.base import Batch, Task

__all__ = ["Batch", "Task", "get", "names", "with_confound"]

TASKS = Registry[Task]("task")
ABBREVIATIONS: dict[str, str] = {}
for _task, _abbreviation in [
    (regular.EvenPairs(), "EP"),
    (regular.ParityCheck(), "PC"),
    (regular.CycleNavigation(), "CN"),
    (modular.ModularArithmetic(), "MA"),
    (strings.ReverseString(), "RS"),
    (stack.StackManipulation(), "SM"),
    (modular.ModularArithmeticBrackets(), "MAB"),
    (modular.SolveEquation(), "SE"),
    (strings.DuplicateString(), "DS"),
    (strings.MissingDuplicate(), "MD"),
    (strings.OddsFirst(), "OF"),
    (binary.BinaryAddition(), "BA"),
    (binary.BinaryMultiplication(), "BM"),
    (binary.ComputeSqrt(), "CS"),
    (strings.BucketSort(), "BS"),
]:
    TASKS.add(_task.name, _task, _abbreviation)
    ABBREVIATIONS[_task.name] = _abbreviation
for _task in (composition.Composition(), composition.SmallComposition(), strings.DoubledWord()):
    TASKS.add(_task.name, _task, listed=False)


def names() -> list[str]:
    """The benchmark's tasks, from the lowest level of the hierarchy to the highest."""
    return TASKS.names()


def get(name: str | Task) -> Task:
    """The task with this name or abbreviation, in any case and with any separators. A Task passes through."""
    if isinstance(name, str) and fold(name) == "sudoku":
        raise InputError(
            "sudoku is a curriculum with a model of its own, not one of these tasks; "
            "use bgflab.train('sudoku'), and bgflab.sudoku for its examples"
        )
    return name if isinstance(name, Task) else TASKS.get(name)


def with_confound(task: str | Task, confound: str, confound_rate: float, *, train_length: int = 40) -> Task:
    """The task as a run with these settings meets it in training, to sample from or to pass to `evaluate`."""
    given = {"confound": confound, "confound_rate": confound_rate, "train_length": train_length}
    return confounds.planted(get(task), **dict(confounds.Shortcut.checked(given, "with_confound")))
