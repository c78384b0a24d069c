"""The command to run after an audit, with the options that the audit was given."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unspur.auditing.findings import Findings
from unspur.auditing.wording import needs_images
from unspur.command_line import as_argument, beside, command_line, reading_options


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
    options = reading_options(model, shared, columns)
    if needs_images(findings):
        command = "audit"
        options |= {"attributes": attributes or None, "looks_at": looks_at, "out": beside(out, "again")}
    else:
        if attributes and findings.leading:
            options["group_column"] = findings.leading.name
        if findings.verdict == "none found" or findings.ground == "near chance":
            command = "evaluate"
            options.pop("mask_column", None)
        else:
            command = "repair"
            options |= {"looks_at": looks_at, "out": beside(out, "repaired")}
    return command_line(command, as_argument(data, "DATA"), options)
