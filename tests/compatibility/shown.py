"""Which facts of the surface the manual shows. Only those are promised."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_WORD = re.compile(r"[\w-]+")
_CLAIM = re.compile(r" (?:requires:|is |defaults to ).*|<\w+>")
"""The parts of a fact that are no names."""


def read_manual():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    return [page.read_text("utf-8") for page in pages if page.name != "architecture.md"]


def shown(facts, pages):
    """The facts whose names are all in the code of one page, in blocks or between backticks."""
    codes = [" ".join(_CODE.findall(page)) for page in pages]
    words = [set(_WORD.findall(code)) for code in codes]

    def is_shown(fact):
        kind, _, subject = _CLAIM.sub("", fact).partition(" ")
        if kind == "route":
            method, path, *rest = subject.split(" ", 2)
            call = re.compile(method + " " + re.sub(r"\{\w+\}", r"[^/ ]+", path) + r"(?![\w/])")
            names = set(_WORD.findall("".join(rest)))
            return any(call.search(c) and names <= w for c, w in zip(codes, words, strict=True))
        # A page about one command, step or source need not repeat what is above it.
        subject = re.sub(r"^(rowtailor(\.models|\.transformations)?|\w+(\[\])?(?=\())", "", subject)
        return any(set(_WORD.findall(subject)) <= each for each in words)

    return [fact for fact in facts if is_shown(fact)]
