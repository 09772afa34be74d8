import io
import itertools
import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from harness.analyse.evidence import Growth
from harness.analyse.fidelity import analyse
from harness.analyse.verdict import judge
from harness.render.document import (
    Code,
    Document,
    Figure,
    Fold,
    Notes,
    Paragraph,
    TableBlock,
    Verdict,
    figures_of,
    flatten,
    write_latex,
    write_report,
)
from harness.render.style import canvas
from harness.reporting.figures import cost
from harness.reporting.result import publish, show
from harness.reporting.tables import for_paper, leaders
from harness.support.text import plain
from tests.studies import evidence_of, few_resamples, noisy_study, without_figures  # noqa: F401

HOSTILE = ["<img src=x onerror=alert(1)>", "=1+1|[red]$\\bad{$\x1b[2J", "</script>& 100%"]


def printed(result, terminal=False):
    console = Console(file=io.StringIO(), width=80, force_terminal=terminal, color_system=None)
    show(result, console)
    return console.file.getvalue()


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    truth, *noise = np.random.default_rng(0).normal(size=(4, 24))
    proxies = {name: truth + noise[at] * (at + 1) / 3 for at, name in enumerate(HOSTILE)}
    proxies |= {"constant": np.ones(24), "flaky": np.where(truth > 0, -truth, np.nan)}
    seconds = dict(zip(proxies, [100, 9, 0.02, np.nan, 20], strict=True))
    study = evidence_of(truth, proxies, seconds, space=HOSTILE[0])
    study = replace(study, title=HOSTILE[2], notes=[HOSTILE[1]], versus=HOSTILE[2])
    study = replace(study, families={HOSTILE[1]: HOSTILE[0], "flaky": "training"})
    return publish(study, tmp_path_factory.mktemp("report") / "new", [Paragraph("An extra.")])


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("harness.reporting.result.write_report", without_figures)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def test_a_box_of_notes_appears_only_when_it_holds_some(tmp_path):
    page = write_report(Document("Title", [Notes([]), Notes(["A caveat."])]), tmp_path).read_text()
    assert page.count('class="notes"') == 1


def test_figures_whose_names_collide_are_known_by_the_names_of_their_files(tmp_path):
    blocks = [Notes([]), Figure("a b", canvas(1)), Figure("a/b", canvas(1))]
    write_report(Document("Title", blocks), tmp_path)
    files = {file.stem for file in (tmp_path / "figures").iterdir()}
    assert files == set(figures_of(blocks)) == {"a-b", "a-b-1"}


@pytest.mark.slow
def test_files_hold_the_results(result):
    saved = pd.read_csv(result.out / "fidelity.csv")
    assert list(saved.spearman) == pytest.approx(list(result.fidelity.spearman), nan_ok=True)
    assert f"'{HOSTILE[1]}" in set(saved.proxy)
    assert len(pd.read_csv(result.out / "scores.csv")) == 5 * 24
    assert r"\& 100\%" in (result.out / "fidelity.tex").read_text(encoding="utf-8")
    report = (result.out / "report.md").read_text(encoding="utf-8")
    for expected in (
        "An extra.",
        "undefined: the score is constant",
        "| flaky | failed | diverged",
    ):
        assert expected in report
    assert "<img" not in report.replace(r"\<", "")
    assert "</script" not in report.replace(r"\<", "")
    assert report.count("<details>") == report.count("</details>") > 5
    assert not [file for file in result.out.rglob("*.*") if bytes(result.out) in file.read_bytes()]
    figures = list((result.out / "figures").glob("*.svg"))
    assert len(figures) == 3
    assert {figure.stem for figure in figures} == set(result.figures)
    assert all(f"(figures/{figure.name})" in report for figure in figures)


@pytest.mark.slow
def test_terminal_output_is_plain_and_narrow(result):
    *lines, path = printed(result, terminal=True).splitlines()
    assert path == f"Report: {result.out / 'report.html'}"
    assert max(map(len, lines)) <= 80
    assert "Note: =1+1|[red]$\\bad{$ [2J" in lines
    assert "\x1b" not in "".join(lines)


@pytest.mark.slow
def test_a_log_has_each_sentence_of_the_first_screen_on_one_line(result):
    lines = printed(result).splitlines()
    assert max(map(len, result.verdict[:3])) > 80
    assert {plain(item) for item in result.verdict[:3]} <= set(lines)


@pytest.mark.slow
def test_a_notebook_shows_the_first_screen_without_its_files(result, tmp_path):
    page = replace(result, out=tmp_path / "moved")._repr_html_()
    assert "&lt;img src=x onerror=alert(1)&gt;" in page
    assert re.findall(r'<img \w+="[^"]*" src="data:image/svg', page) != []
    assert (page.count("<img"), page.count("<table"), page.count("script>")) == (1, 1, 0)
    assert str(tmp_path / "moved") in page
    assert str(result.out) not in page
    assert "<svg" in next(iter(result.figures.values()))._repr_svg_()


def test_a_command_and_a_folds_title_stay_text(tmp_path):
    blocks = [Verdict(["Run:", Code("a\n<b>`")]), Fold("</summary>\n\n<b>", [Paragraph("Inside.")])]
    assert "<b>" not in write_report(Document("Title", blocks), tmp_path).read_text()
    lines = (tmp_path / "report.md").read_text().splitlines()
    assert ">     a <b>`" in lines
    assert "<summary>&lt;/summary&gt;  &lt;b&gt;</summary>" in lines


@pytest.mark.slow
def test_an_undecided_study_says_in_every_format_how_to_settle_it(tmp_path, no_figures):
    truth, *noise = np.random.default_rng(0).normal(size=(4, 24))
    study = evidence_of(truth, dict(zip("abc", noise, strict=True)), dict.fromkeys("abc", 1))
    growth = {"toy": Growth("toy", {"spaces": "toy"}, most=9999, rows=9999)}
    result = publish(replace(study, growth=growth), tmp_path)
    (entry,) = json.loads((tmp_path / "verdict.json").read_text()).values()
    command = f"python -m harness run spaces=toy architectures={entry['architectures_needed']}"
    assert (entry["format"], entry["recommended"], entry["command"]) == (1, None, command)
    assert entry["best_bet"] == result.fidelity.proxy[0]
    assert command in result.verdict
    pages = [(tmp_path / name).read_text() for name in ("report.md", "report.html")]
    assert all(command in page for page in (*pages, printed(result, terminal=True)))


@pytest.mark.slow
def test_the_papers_table_has_spaces_across_and_the_best_in_bold(tmp_path, no_figures):
    truth, noise = np.random.default_rng(0).normal(size=(2, 30))
    first = evidence_of(truth, {"a_1": truth, "b": noise}, space="one")
    second = evidence_of(truth, {"a_1": noise, "b": truth, "c": -truth}, space="two")
    publish(replace(first, scores=pd.concat([first.scores, second.scores])), tmp_path)
    lines = (tmp_path / "fidelity.tex").read_text().splitlines()
    head, *rows = (line.split(" & ") for line in lines if line.endswith(r"\\"))
    assert head == ["Proxy", "one (n = 30)", r"two (n = 30) \\"]
    bold = {row[0]: [cell.startswith(r"\textbf{1.00}") for cell in row[1:]] for row in rows}
    assert bold == {r"a\_1": [True, False], "b": [False, True], "c": [False, False]}
    entries = json.loads((tmp_path / "verdict.json").read_text())
    assert {space: e["recommended"] for space, e in entries.items()} == {"one": "a_1", "two": "b"}


def test_no_report_ranks_costs_from_different_hardware(tmp_path, no_figures):
    truth, noise = np.random.default_rng(0).normal(size=(2, 60))
    proxies = {"best": truth, "good": truth + noise / 2, "fair": truth + noise}
    study = evidence_of(truth, proxies, {"best": 9, "good": 0.123, "fair": 2})
    hardware = np.where(study.scores.proxy == "good", "a GPU", "a CPU")
    result = publish(replace(study, scores=study.scores.assign(hardware=hardware)), tmp_path)
    for name in ("report.md", "fidelity.tex"):
        assert "123 ms" not in (tmp_path / name).read_text(encoding="utf-8")
    found = judge(result.fidelity)
    assert [row.proxy for row in found.by_budget] == ["fair", "best"]
    names = {label.get_text().strip() for label in cost(found, "toy").plot.axes[0].texts}
    assert names == {"fair", "best"}
    assert "a GPU" in result.notes[0]
    assert pd.read_csv(tmp_path / "scores.csv").seconds.notna().all()


def test_the_first_screen_answers_at_each_cost_beside_a_full_training(tmp_path, no_figures):
    truth, *noise = np.random.default_rng(0).normal(size=(4, 100))
    proxies = {"fast": truth + noise[0], "dear": truth + 2 * noise[1]}
    proxies |= {"run@1": truth + noise[2] / 2, "run@2": truth + noise[2] / 9}
    proxies |= {"as dear": truth + 1.3 * noise[0]}
    seconds = {"fast": 0.05, "as dear": 0.049, "dear": 1, "run@1": 2, "run@2": 4}
    study = evidence_of(truth, proxies, seconds)
    growth = {"toy": Growth("toy", None, most=100, training_seconds=40)}
    result = publish(replace(study, growth=growth), tmp_path)
    (entry,) = json.loads((tmp_path / "verdict.json").read_text()).values()
    steps = [(step["proxy"], step["seconds"], step["spearman"]) for step in entry["by_budget"]]
    rho = result.fidelity.set_index("proxy").spearman
    costs = {"fast": 0.05, "run@1": 2, "run@2": 4}
    assert steps == [(proxy, pytest.approx(cost), rho[proxy]) for proxy, cost in costs.items()]
    assert "For 4 s a network, or 10% of a full training, use run@2" in printed(result)
    (table,) = (block for block in flatten(result.overview) if isinstance(block, TableBlock))
    assert [row[0] for row in table.rows] == ["run@2", "run@1", "fast", "as dear", "dear"]
    lines = result.figures["fidelity-against-cost-toy"].axes[0].lines
    drawn = [list(line.get_xdata()) for line in lines if line.get_linestyle() != "None"]
    assert [2, 4] in drawn
    assert [40, 40] in drawn


def test_the_papers_table_of_one_space_names_its_statistic_and_suits_pdflatex(tmp_path):
    truth = np.arange(30)
    study = evidence_of(truth, {"Δλ_é≤2": truth, "сеть网": -truth})
    write_latex(for_paper(analyse(study), ""), tmp_path / "table.tex")
    lines = (tmp_path / "table.tex").read_text(encoding="utf-8").splitlines()
    head, greek, other = (line.split(" & ") for line in lines if line.endswith(r"\\"))
    assert head == ["Proxy", "Spearman on toy (n = 30)", r"Kendall \\"]
    assert greek[0] == r"\ensuremath{\Delta}\ensuremath{\lambda}\_\'e\ensuremath{\leq}2"
    assert other[0] == "сеть网"


@pytest.mark.slow
def test_a_crowd_of_points_is_named_without_overlap_and_coloured_by_family():
    rng = np.random.default_rng(0)
    truth, names = rng.normal(size=24), [f"rwe(images={at})" for at in range(24)]
    proxies = {name: truth + 3 * rng.normal(size=24) for name in names}
    study = evidence_of(truth, proxies, {name: 10 ** rng.uniform(-1, 1) for name in names})
    families = dict.fromkeys(names[:5], "size") | dict.fromkeys(names[5:9], "mine")
    found = judge(analyse(replace(study, families=families)))
    plot = cost(found, "toy").plot
    (axes,), (legend,) = plot.axes, plot.legends
    assert set(leaders(found).proxy) == {label.get_text().strip() for label in axes.texts}
    boxes = [label.get_window_extent() for label in axes.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert [label.get_text() for label in legend.texts] == ["size", "other", "mine"]
    drawn = [{line.get_color(): len(line.get_xdata())} for line in axes.lines]
    for entry, count in zip(legend.legend_handles, (5, 15, 4), strict=True):
        assert {entry.get_color(): count} in drawn


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rows: rows.assign(truth=np.nan), "there is no ground truth"),
        (lambda rows: rows.assign(status="missing", score=np.nan), "no scores yet"),
        (lambda rows: rows.assign(status="failed", score=np.nan), "too often"),
        (lambda rows: rows.assign(lineage=0, seconds=0), "one lineage"),
        (lambda rows: rows.head(2), "fewer than 3"),
        (lambda rows: rows.head(3), "would settle it"),
        (lambda rows: rows.head(0), "no scores yet"),
    ],
)
def test_thin_studies_still_get_a_report(tmp_path, no_figures, change, expected):
    study = noisy_study(count=2)
    result = publish(replace(study, scores=change(study.scores)), tmp_path)
    assert expected in " ".join(printed(result).split())
    assert expected in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "nan" not in (tmp_path / "report.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_several_spaces_get_a_heat_map_and_a_verdict_each(tmp_path):
    first, second = noisy_study(501, 2, "large"), noisy_study(2, 3, "tiny")
    result = publish(replace(first, scores=pd.concat([first.scores, second.scores])), tmp_path)
    assert [item.split(":")[0] for item in result.verdict[1:]] == ["large", "tiny"]
    assert "reduced-nesterov@3" in (tmp_path / "figures/heat-map.svg").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1400])
def test_page_is_offline_quiet_and_literal(browser, result, width):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda sent: sent.url.startswith("data:") or events.append(sent.url))
    page.goto(address := (result.out / "report.html").as_uri())
    assert events == [address]
    assert page.inner_text("h1") == HOSTILE[2]
    assert page.inner_text("td") == HOSTILE[0]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert page.locator("img:visible").count() == page.locator("table:visible").count() == 1
    figure = page.locator("img").first.bounding_box()
    assert figure["x"] + figure["width"] <= width
    if width > 1000:
        for first_screen in (".verdict", "img", "td"):
            box = page.locator(first_screen).first.bounding_box()
            assert box["y"] + box["height"] < 800
    for fold in page.locator("summary").all():
        fold.click()
    assert page.locator("img:visible").count() == 3
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_columns_sort_by_value_with_gaps_last(browser, result):
    page = browser.new_page()
    page.goto((result.out / "report.html").as_uri())
    page.get_by_text("Ranking of every proxy").click()
    table, costs = page.locator("details table").first, ["100 s", "20 s", "9 s", "20 ms"]
    for expected in (costs, costs[::-1]):
        table.get_by_role("button", name="Cost").click()
        assert table.locator("td:nth-child(5)").all_inner_texts()[:4] == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_the_papers_table_compiles_and_graphicx_fits_it_to_the_page(tmp_path, packages):
    write_latex([TableBlock(["Proxy", "wide " * 30], [["a_1", "b"]])] * 2, tmp_path / "table.tex")
    paper = rf"\documentclass{{article}}\usepackage{{{packages}}}"
    paper += r"\begin{document}\input{table}\end{document}"
    command = ["pdflatex", "-interaction=nonstopmode", paper]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert ("Overfull" in log) == ("graphicx" not in packages)
