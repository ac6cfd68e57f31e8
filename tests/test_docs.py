import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import generate
from flowwarden.config import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_the_reference_pages_are_current():
    assert {name: (generate.FOLDER / name).read_text() for name in generate.pages()} == generate.pages(), (
        "run make docs"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_options_exist_and_links_lead_somewhere(page, tmp_path, command):
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}
    assert subprocess.run(["sh", "-ec", "".join(examples(page, "sh"))], **options).returncode == 0
    # Spark's example needs a session, and runs with the cluster's tests.
    program = "".join(examples(page, "python")) if page.name != "spark.md" else ""
    assert subprocess.run([sys.executable, "-c", program], **options).returncode == 0
    for text in examples(page, "toml"):
        (tmp_path / "example.toml").write_text(text)
        load_config(tmp_path / "example.toml")
    for name, rest in re.findall(r"flowwarden (blocks \w+|[a-z]+) (.*)", "".join(examples(page, "console"))):
        helped = command(*name.split(), "--help")
        assert helped.status == 0 and all(option in helped.out for option in re.findall(r"--[a-z-]+", rest))
    assert [link for link in re.findall(r"\]\(([^)#]+)", page.read_text()) if not (page.parent / link).exists()] == []
