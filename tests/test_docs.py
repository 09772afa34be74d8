"""The manual's examples, run as a reader would run them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "reports" / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def python(arguments, folder):
    # A second worker would only import torch and compile the kernels again.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "LOKY_MAX_CPU_COUNT": "1"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_plug_in_guide(tmp_path):
    for code in examples("plugins.md", "python"):
        (tmp_path / code.split()[1]).write_text(code)
    for line in examples("plugins.md", "sh"):
        python(shlex.split(line)[1:], tmp_path)
    rows = pd.concat(map(pd.read_csv, tmp_path.glob("runs/*/fidelity.csv")))
    n = rows.set_index(["space", "proxy"]).n
    assert (n["nasnet", "my_proxy:Spread"], n["my_space:Stack", "rwe"]) == (8, 4)

    package = tmp_path / "mine-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (points,) = examples("plugins.md", "toml")
    (package / "entry_points.txt").write_text(re.sub(r'project\.entry-points\.|"', "", points))
    listing = python(["-m", "harness", "list"], tmp_path)
    assert "proxy spread: How much" in listing
    assert "space stack: Four convolutions" in listing


def test_the_python_guide(tmp_path):
    (tmp_path / "guide.py").write_text("\n".join(examples("python.md", "python")))
    printed = python(["guide.py"], tmp_path)
    assert float(printed.split()[0]) > 0
    assert "spearman_low" in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
