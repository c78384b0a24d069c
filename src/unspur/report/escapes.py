"""Keeps users' names plain text in Markdown and LaTeX."""

import re

_LATEX = {"\\": r"\textbackslash{}", "±": r"$\pm$", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {sign: "\\" + sign for sign in "&%$#_{}"}


def for_markdown(text: object) -> str:
    """Within a line. Entities stand for the signs of HTML, since not every reader honours a backslash before those."""
    line = re.sub(r"[\\`*_\[\]|$~]", r"\\\g<0>", " ".join(str(text).split()))
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def for_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
