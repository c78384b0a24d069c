"""The command to run after an audit, with the options that the audit was given."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unspur.auditing.findings import Findings
from unspur.auditing.wording import needs_images


def next_command(
    findings: Findings,
    data: object,
    model: object,
    out: Path,
    *,
    shared: Mapping[str, Any],
    columns: Mapping[str, str],
    attributes: Sequence[str],
    looks_at: str | None,
) -> str:
    """`shared` holds the options that every command takes, by their names in Python."""
    options = (
        {"model": _path(model, "MODEL")} | dict(shared) | {f"{role}_column": name for role, name in columns.items()}
    )
    if needs_images(findings):
        command = "audit"
        options |= {"attributes": attributes or None, "looks_at": looks_at, "out": _beside(out, "again")}
    else:
        if attributes and findings.leading:
            options["group_column"] = findings.leading.name
        if findings.verdict == "none found" or findings.ground == "near chance":
            command = "evaluate"
            options.pop("mask_column", None)
        else:
            command = "repair"
            options |= {"looks_at": looks_at, "out": _beside(out, "repaired")}
    words = ["unspur", command, _path(data, "DATA")]
    for name, value in options.items():
        if value is not None:
            words.append("--" + name.replace("_", "-"))
            words += [] if value is True else [_text(value, "x" if name == "image_size" else ",")]
    return shlex.join(words)


def _text(value: object, separator: str) -> str:
    return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _path(value: object, stand_in: str) -> str:
    if not isinstance(value, str | os.PathLike):
        return stand_in
    return f"./{value}" if str(value).startswith("-") else str(value)


def _beside(out: Path, suffix: str) -> str:
    named = out if out.name not in ("", "..") else out.resolve()
    return f"{named}-{suffix}"
