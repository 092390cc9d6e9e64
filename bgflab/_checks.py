"""Turns what users type into checked values, or into a one-line error that names the cause."""

import difflib
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, get_args

import pydantic

T = TypeVar("T")


class InputError(ValueError):
    """A mistake in what the caller asked for. The command line prints it without a traceback."""


def fold(name: str) -> str:
    """The form in which names are compared: no case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    by_folded = {fold(choice): choice for choice in valid}
    typed = fold(str(name))
    close = difflib.get_close_matches(typed, by_folded, n=3)
    close += [choice for choice in by_folded if len(typed) > 2 and typed in choice and choice not in close]
    if close:
        hint = f"did you mean {' or '.join(repr(by_folded[choice]) for choice in close)}?"
    else:
        hint = f"choose from {', '.join(by_folded.values())}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def whole_number(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Also takes one that is written as a float, such as 1e3."""
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and value % 1 == 0:
        value = round(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, got {int(value):,}")
    return int(value)


class Registry(Generic[T]):
    """Named entries, found under any spelling of their name or aliases."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[str, T] = {}
        self._spellings: dict[str, str] = {}
        self._listed: list[str] = []

    def add(self, name: str, entry: T, *aliases: str, listed: bool = True) -> None:
        """An entry that is not `listed` is found by its name, and left out of `names`."""
        self._entries[name] = entry
        self._listed += [name] * listed
        self._spellings.update({fold(spelling): name for spelling in (name, *aliases)})

    def names(self) -> list[str]:
        return list(self._listed)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def canonical(self, name: object) -> str:
        if not isinstance(name, str) or fold(name) not in self._spellings:
            raise unknown(self._kind, name, self._listed)
        return self._spellings[fold(name)]

    def get(self, name: object) -> T:
        return self._entries[self.canonical(name)]


class Options(pydantic.BaseModel):
    """A frozen, validated group of settings. A new one is listed in `runs/omitted.json`."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read_as_meant(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation is not bool:
            raise ValueError("should not be true or false")
        # pydantic would read "0-4" as -4.
        if annotation is int and isinstance(value, str) and re.fullmatch(r"\d+ *(-|:|\.\.) *\d+", value):
            raise ValueError("should be a number or a list of them, and not a range")
        # TOML and the command line have no None.
        if isinstance(value, str) and value.lower() == "none" and type(None) in get_args(annotation):
            return None
        return value

    @classmethod
    def checked(cls, values: Mapping[str, Any], owner: str) -> Self:
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not problem["loc"]:
            raise InputError(f"{owner}: {reason}")
        name = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            raise unknown(f"{owner} setting", name, cls.model_fields)
        if problem["type"] == "missing":
            raise InputError(f"{owner} needs the setting {name!r}")
        raise InputError(f"{name} {reason}, got {problem['input']!r}")


class GivenOptions(Options):
    """Arguments for a user's own class, passed on as they are."""

    model_config = pydantic.ConfigDict(extra="allow")


@dataclass(frozen=True, kw_only=True)
class Component:
    """A model or a method, as a run's description refers to it."""

    name: str
    options: type[Options]
    arguments: tuple[str, ...] = ()
    """For a user's own: the names in its signature, with "**" if it takes any."""
    fingerprint: str = ""
    """For a user's own: a hash of its code."""

    @property
    def setting_names(self) -> tuple[str, ...]:
        return (*self.options.model_fields, *self.arguments)
