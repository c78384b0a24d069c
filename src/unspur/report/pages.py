"""Fills the templates: report.html, what a notebook shows, and the model card. Every value is escaped."""

import shlex
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from unspur.evaluation.scores import THIN_GROUP
from unspur.report import comparison, sentences
from unspur.report.escapes import for_markdown
from unspur.report.exhibits import swap_strip
from unspur.report.pictures import data_uri

PAGE, CARD = "report.html", "README.md"


def fragment(template: str, result: object) -> str:
    """HTML whose style reaches nothing outside it, with no script and no link to any other file."""
    return _environment("html").get_template("fragment.html").render(template=f"{template}.html", result=result)


def write_page(template: str, result: object, folder: Path) -> None:
    page = (
        _environment("html")
        .get_template("page.html")
        .render(template=f"{template}.html", result=result, title=template)
    )
    (folder / PAGE).write_text(page, encoding="utf-8", errors="replace")


def write_card(result: object, model_folder: Path) -> None:
    card = _environment("md").get_template("card.md").render(result=result)
    (model_folder / CARD).write_text(card, encoding="utf-8", errors="replace")


@cache
def _environment(kind: str) -> Environment:
    options: dict[str, Any] = {"autoescape": True} if kind == "html" else {"finalize": for_markdown}
    environment = Environment(
        loader=PackageLoader("unspur.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    environment.filters |= {
        "percent": sentences.percent,
        "points": sentences.points,
        "quoted": lambda path: shlex.quote(str(path)),
    }
    environment.globals |= {
        "say": sentences,
        "comparison": comparison,
        "swap_strip": swap_strip,
        "THIN_GROUP": THIN_GROUP,
        "data_uri": data_uri,
    }
    return environment
