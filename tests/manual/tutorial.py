"""Checks that docs/tutorial.md shows the files of examples/tutorial, and what they print.

Its arguments are the tutorial's program and the tarn command.
"""

import difflib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/tutorial"
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


def blocks(language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)


def require_same(shown: str, real: str, what: str) -> None:
    if shown != real:
        lines = difflib.unified_diff(
            shown.splitlines(), real.splitlines(), "docs/tutorial.md", what, lineterm=""
        )
        sys.exit("\n".join(lines))


def main() -> None:
    program, tarn = (Path(argument).resolve() for argument in sys.argv[1:])
    files = {"cpp": "tutorial.cpp", "json": "line_finder.json", "cmake": "CMakeLists.txt"}
    for language, name in files.items():
        require_same("\n".join(blocks(language)), (EXAMPLE / name).read_text(), name)

    commands = [block for block in blocks("sh") if block.startswith("tarn ")]
    environment = os.environ | {"PATH": f"{tarn.parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(EXAMPLE / files["json"], folder)
        printed = "".join(
            subprocess.check_output(command, cwd=folder, env=environment, encoding="utf-8")
            for command in [[str(program)], *(["sh", "-ec", line] for line in commands)]
        )
    require_same("".join(blocks("text")), printed, "what is printed")


if __name__ == "__main__":
    main()
