"""Checks each link in the manual, and that the README lists every page."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"


def prose(page: Path) -> str:
    text = page.read_text(encoding="utf-8")
    return re.sub(r"^```.*?^```$", "", text, flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """The file and the anchor of each link within the project."""
    for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose(page)):
        yield (page.parent / name).resolve() if name else page, anchor


def faults() -> Iterator[str]:
    pages = sorted(ROOT.glob("docs/**/*.md"))
    for page in [README, ROOT / "CHANGELOG.md", *pages]:
        for target, anchor in links(page):
            if not target.exists():
                yield f"{page}: there is no {target}"
            elif anchor and anchor not in anchors(target):
                yield f"{page}: {target.name} has no heading #{anchor}"
    for page in set(pages) - {target for target, _ in links(README)}:
        yield f"README.md does not list {page}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
