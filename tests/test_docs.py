"""The manual's examples, run as a reader would run them."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from harness import cli
from harness.settings.models import RunnerSettings
from harness.settings.resolving import resolve
from harness.settings.sources import gather, split_arguments
from harness.settings.values import validate
from spaces.torchvision_models import Torchvision
from tests.studies import skip_figures

ROOT = Path(__file__).parent.parent
PAGES = [
    *sorted(ROOT.glob("*.md")),
    ROOT / "reports" / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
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


@pytest.mark.slow
def test_the_plug_in_guide(follow, tmp_path):
    run_line, pytest_line = examples("plugins.md", "sh")
    assert cli.main(*commands(run_line)) == 0
    # The example has no code for any one space, and the large ones take minutes.
    python([*shlex.split(pytest_line)[1:], "-k", "not either_mode or nasnet or macro"], tmp_path)
    (study,) = tmp_path.glob("runs/*/")
    assert fidelity(study).n["my_proxy:Spread"] == 8

    package = tmp_path / "mine-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (points,) = examples("plugins.md", "toml")
    (package / "entry_points.txt").write_text(re.sub(r'project\.entry-points\.|"', "", points))
    listing = python(["-m", "harness", "list"], tmp_path)
    assert "proxy spread: How much" in listing
    assert "space stack: Four convolutions" in listing


def commands(text):
    lines = re.findall(r"python -m harness (\w[^`|\n]*)", text.replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines]


def save(code):
    """Under the name in its first line. The results of a file newer than pytest aren't reused."""
    file = Path(code.split()[1])
    file.write_text(code)
    os.utime(file, (0, 0))


@pytest.fixture
def follow(tmp_path, pool, monkeypatch, capsys):
    """Follows a recipe in an empty folder. `smaller` replaces keys, and None drops one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    skip_figures(monkeypatch)
    for code in examples("plugins.md", "python"):
        save(code)

    def steps(recipe, names=None, **smaller):
        text = (ROOT / "docs" / "recipes" / recipe).read_text()
        for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if code.startswith("# "):
                save(code)
            elif language == "python":
                exec(code, names or {})
            elif language == "sh":
                for words in commands(code):
                    kept = [word for word in words if word.partition("=")[0] not in smaller]
                    keys = [f"{key}={value}" for key, value in smaller.items() if value]
                    changed = [*kept, *keys] if words[0] in ("run", "select") else words
                    changed += ["epochs=1"] if words[0] == "train" else []
                    assert cli.main(changed) == 0, capsys.readouterr().err

    return steps


def fidelity(folder):
    return pd.read_csv(f"{folder}/fidelity.csv").set_index("proxy")


@pytest.mark.slow
def test_the_recipe_for_own_data(follow):
    follow("own-data.md", architectures=3, truth_repeats=1, **{"reference.epochs": 1})
    assert fidelity("family").n.tolist() == [3] * 8


@pytest.mark.slow
def test_the_recipe_for_a_new_proxy(follow):
    follow("new-proxy.md", architectures=4, spaces=None, data=None, truth=None, skip=None)
    assert fidelity("paper").filter(like="spread(batch=", axis=0).versus_n.tolist() == [4] * 3
    assert "Spread(batch=16)" in Path("paper/fidelity.tex").read_text()


@pytest.mark.slow
def test_the_recipe_for_spending_trainings(follow):
    # With equal accuracies there is nothing to learn, so no mutations have to be traced.
    follow("spend-trainings.md", {"train_and_validate": lambda _: 90}, spaces="nasnet", pool=10)
    trained, waiting = pd.read_csv("results.csv"), Path("chosen/next.txt").read_text().splitlines()
    assert len(trained) == len(waiting) == 5
    assert set(trained.architecture).isdisjoint(waiting)


@pytest.mark.slow
def test_the_recipe_for_sharing(follow):
    follow("share.md", architectures=3)
    assert fidelity("for-a-colleague").equals(fidelity("my-study"))


def test_the_recipe_for_a_spreadsheet(follow):
    follow("spreadsheet.md")
    assert fidelity("paper").n.to_dict() == {"params": 8, "SynFlow": 8, "Ours": 8}


def test_the_recipe_for_stopping(follow):
    follow("when-to-stop.md")
    assert json.loads(Path("stopping/verdict.json").read_text())["enough_epochs"] < 10
    endings = pd.read_csv("stopping/runs.csv").ending.value_counts()
    assert endings.to_dict() == {"finished": 54, "unfinished": 6}


@pytest.mark.slow
def test_the_recipe_for_optuna_resumes(follow):
    names = {"train_and_validate": lambda model, rate: model[0].out_features}
    for _ in range(2):
        follow("optuna.md", names)
    widths = [trial.params["width"] for trial in names["study"].trials]
    assert len(set(widths)) == len(widths) == 8
    assert 11 * max(widths) + 2 <= 500


@pytest.mark.slow
def test_the_recipe_from_a_space_to_a_network(follow, pool):
    follow("search-and-train.md")
    assert Path("winner/model.pt2").exists()
    # Each network is trained once, beside a few short trials for the estimate of the time.
    assert 16 <= [proxy for proxy, _ in pool.ran].count("reference") < 32


@pytest.mark.slow
def test_the_recipe_for_the_gate(follow, capsys):
    follow("gate.md", architectures=6, repeats=2)
    assert "Spread" in capsys.readouterr().out.rpartition("Allowed")[2]


@pytest.mark.slow
def test_the_readme_ranks_five_lines_of_models(follow, capsys):
    (code,) = examples("../README.md", "python")
    exec(code, {})
    assert "8 architectures" in capsys.readouterr().out


def test_the_readme_quotes_the_default_runs_answer():
    (answer,) = re.findall("^> (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    report = (ROOT / "reports" / "nasnet-digits" / "report.md").read_text()
    assert f"**{answer}**" in report.replace("\\", "")


def test_the_recipes_models_are_torchvisions():
    (listed,) = examples("recipes/rank-models.md", "text")
    assert len({Torchvision().parse(name) for name in listed.splitlines()[1:]}) == 15


def test_every_command_in_the_manual_and_the_help_has_keys_that_exist(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = [words for page in PAGES for words in commands(page.read_text())]
    lines += [f"{name} {command.example}".split() for name, command in cli.COMMANDS.items()]
    # The other tests run those that need the reader's own files. The rest are outlines.
    own = r"my_|Spread|(family|stack)\.toml|\.json|\["
    lines = [words for words in lines if not re.search(own, " ".join(words))]
    assert len(lines) > 40
    for name, *words in lines:
        name = f"{name} {words.pop(0)}" if name == "store" else name
        model = cli.COMMANDS[name].model
        file, keys = split_arguments(words)
        file = file if file and file.startswith("benchmarks/") else None
        if model and issubclass(model, RunnerSettings):
            resolve(model, file, keys)
        elif keys:
            validate(model, gather(file, keys))


@pytest.mark.slow
def test_the_python_guide(follow, capsys):
    exec("\n".join(examples("python.md", "python")), {})
    printed = capsys.readouterr().out
    assert float(printed.split()[0]) > 0
    assert "spearman_low" in printed


def anchors(page):
    """GitHub's names for the page's headings."""
    prose = re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall("^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())
    assert [link for link in links if not leads_somewhere(link)] == []
