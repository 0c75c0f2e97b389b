"""Every code block in the README and the manual runs, and every link in them leads somewhere."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.docs.run_page import blocks
from tests.shell import user_environment

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN = {"python", "sh"}
SHOWN = {"console", "text", "json", "yaml", "toml", "csv"}
OPTIONAL = {"torch", "skorch", "dask", "distributed", "imblearn", "lightgbm", "xgboost", "polars"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_page(page, folder):
    command = [sys.executable, ROOT / "tests" / "docs" / "run_page.py", page]
    return subprocess.run(
        command, cwd=folder, env=user_environment(), capture_output=True, text=True, timeout=600
    )


@every_page
def test_page_runs(page, tmp_path):
    code = "\n".join(code for language, _, code in blocks(page) if language == "python")
    for module in OPTIONAL & set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE)):
        if find_spec(module) is None:
            pytest.skip(f"{page.name} needs {module}")
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


@every_page
def test_no_block_escapes_under_another_name(page):
    assert {language for language, _, _ in blocks(page)} <= RUN | SHOWN


@every_page
def test_links_lead_to_files(page):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text(encoding="utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    links = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    files = [link.partition("#")[0] for link in links if link and ":" not in link]
    assert [file for file in files if not (page.parent / file).exists()] == []


@pytest.mark.parametrize(
    ("last", "error"),
    [
        ("```python\nassert word == 'other'\n```", 'page.md", line 8'),
        ("```sh\ngrep other file | cat\ntrue\n```", "line 7: the sh block exited with 1"),
    ],
)
def test_a_failing_block_fails_its_page(last, error, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        f"```sh\necho word > file\n```\n```python\nword = open('file').read()\n```\n{last}"
    )
    result = run_page(page, tmp_path)
    assert result.returncode == 1
    assert error in result.stderr
