"""Writes the commands that a result recommends, quoted for a POSIX shell."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def command_line(command: str, data: str, options: Mapping[str, Any]) -> str:
    """Options go by their names in Python. None and False are left out."""
    words = ["unspur", command, data]
    for name, value in options.items():
        flag, separator = "--" + name.replace("_", "-"), "x" if name == "image_size" else ","
        if value is True:
            words.append(flag)
        elif name == "set" and value is not None:
            words += [word for key, each in value.items() for word in (flag, f"{key}={_text(each, ',')}")]
        elif name == "unlabelled" and isinstance(value, list):
            words += [word for each in value for word in (flag, each)]
        elif value is not None and value is not False:
            words += [flag, _text(value, separator)]
    return shlex.join(words)


def reading_options(model: object, arguments: Mapping[str, Any], columns: Mapping[str, str] | None) -> dict[str, Any]:
    """Of a function's arguments, those that say how to read the data and the model, which every command takes."""
    names = ("checkpoint", "classes", "image_size", "mean", "std", "skip_unreadable")
    options = {"model": as_argument(model, "MODEL")} | {name: arguments[name] for name in names}
    return options | {f"{role}_column": name for role, name in (columns or {}).items()}


def as_argument(source: object, stand_in: str) -> str:
    """A path or a name, or the stand-in for what was given in memory."""
    if not isinstance(source, str | os.PathLike):
        return stand_in
    return f"./{source}" if str(source).startswith("-") else str(source)


def beside(out: Path, suffix: str) -> str:
    named = out if out.name not in ("", "..") else out.resolve()
    return f"{named}-{suffix}"


def _text(value: Any, separator: str) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)
