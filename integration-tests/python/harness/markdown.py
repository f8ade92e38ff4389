"""Reads the code blocks, links and anchors of the repository's Markdown files."""

import re
import textwrap
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[3]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(
    r"\]\(([^)\s]+)[^)]*\)|(?:href|src)=\"([^\"]+)\"|^\[[^\]]+\]: (\S+)", re.MULTILINE
)


def code_blocks(page: Path) -> list[tuple[str, str]]:
    """Returns the language and the text of each block."""
    return [(kind, textwrap.dedent(text)) for kind, text in FENCE.findall(page.read_text())]


def links(page: Path) -> list[str]:
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    return ["".join(forms) for forms in LINK.findall(prose)]


def anchors(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives the page. It numbers a heading that repeats."""
    prose = FENCE.sub("", page.read_text())
    found, seen = set(re.findall(r"<a (?:id|name)=\"([^\"]+)\"", prose)), Counter[str]()
    for heading in re.findall(r"^#{1,6} +(.*?) *$", prose, re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found
