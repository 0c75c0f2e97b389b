"""Run the code blocks of one markdown page, in order: `python tests.docs.run_page.py PAGE`."""

import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt


def blocks(page):
    """The language, the line of the opening fence and the code of each fenced block."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [(t.info.strip(), t.map[0] + 1, t.content) for t in tokens if t.type == "fence"]


def run(page):
    # Classes that a page defines can be pickled only if they live in the real __main__.
    namespace = vars(sys.modules.setdefault("__main__", type(sys)("__main__")))
    for language, line, code in blocks(page):
        placed = "\n" * line + code  # Errors then give the page's own line numbers.
        if language == "python":
            exec(compile(placed, page, "exec"), namespace)
        elif language == "sh":
            status = subprocess.run(["bash", "-eo", "pipefail", "-c", placed, page.name]).returncode
            if status:
                sys.exit(f"{page.name}, line {line}: the sh block exited with {status}")


if __name__ == "__main__":
    sys.modules["run_page"] = sys.modules.pop("__main__")
    sys.path[0] = str(Path.cwd())
    run(Path(sys.argv[1]).resolve())
