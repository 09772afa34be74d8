import sys

import pytest

from harness import InputError, registry
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from harness.settings.sources import split_arguments
from proxies.rwe import RWE


def study(line=""):
    return resolve(RunSettings, *split_arguments(line.split()))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("proxys=rwe", "Did you mean proxies"),
        ("proxies=rew,flops", "Did you mean rwe"),
        ("proxies=synflo", "Did you mean synflow"),
        ("spaces=nasnett", "Did you mean nasnet"),
        ("preset=papr", "Did you mean paper"),
        ("rwe.image=10", r"Did you mean rwe\.images"),
        ("proxies=flops rwe.head=rigde", "Did you mean ridge"),
        ("rew.images=100", "Did you mean rwe"),
        ("rwe.images=many", "rwe.images=many is not valid"),
        ("rwe.rate=nan", "finite"),
        ("reduced.epochs=0,1", "greater than or equal to 1"),
        ("device=gpu", "cuda"),
        ("architectures=0", "from 1 to"),
        ("architectures=99999999999", "from 1 to"),
        ("proxies=", "at least 1"),
        ("proxies=rwe, flops", "commas and no spaces"),
        ("proxies=nowhere:Thing", "No module named"),
        ("proxies=pathlib:Path", "not a subclass"),
        ("proxies=harness:Proxy", "must define evaluate"),
        ("missing.toml", "can't read missing.toml as a study file"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(InputError, match=message):
        study(line)


def test_the_paper_preset_has_the_papers_settings():
    paper = study("preset=paper")
    rwe, low, adam = (paper.proxies[name] for name in ("rwe", "low-fidelity", "reduced-adam"))
    assert (rwe.layers, rwe.channels, rwe.classifiers, rwe.images) == (5, 10, 5, None)
    assert (rwe.rate, rwe.momentum, rwe.batch, rwe.epochs) == (0.25, 0.9, 512, 30)
    assert (low.layers, low.channels, low.epochs, low.images) == (8, 16, 20, None)
    assert (adam.epochs, adam.layers, adam.images) == ((1, 5, 10, 20, 50), None, None)
    assert (paper.spaces["nasnet"].layers, paper.spaces["nasnet"].channels) == (20, 34)
    assert (paper.reference.epochs, paper.reference.batch) == (600, 96)


def test_families_expand_and_the_baselines_are_always_there():
    chosen = study("proxies=Reduced reduced.epochs=5,1 reduced-adam.epochs=3").proxies
    assert len(chosen) == 9
    assert list(chosen)[:2] == ["params", "flops"]
    assert (chosen["reduced-sgd"].epochs, chosen["reduced-adam"].epochs) == ((1, 5), (3,))
    assert len(study("proxies=zero-cost").proxies) == 18


def test_a_file_as_windows_saves_it_is_overridden_by_arguments(tmp_path):
    file = tmp_path / "study.toml"
    lines = [
        'Proxies = ["RWE", "az-nas"]',
        'preset = "Paper"',
        "[rwe]",
        "images = 99",
        "epochs = 2",
    ]
    file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    chosen = study(f"{file} rwe.images=none").proxies
    assert list(chosen) == ["params", "flops", "rwe", "az_nas"]
    assert chosen["rwe"] == RWE(images=None, epochs=2)


def test_a_study_file_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "study.toml").write_text("format = 2")
    with pytest.raises(InputError, match="format 2"):
        study(str(tmp_path / "study.toml"))


def test_saved_settings_resolve_to_the_same_study():
    first = study("preset=paper proxies=all,tests.plugins:Slow Slow.seconds=2 rwe.images=77")
    again = resolve(RunSettings, None, first.as_settings())
    assert again.proxies == first.proxies
    assert again.proxies["tests.plugins:Slow"].seconds == 2
    assert again.out() == first.out() != study().out()


def test_python_may_pass_instances():
    chosen = resolve(RunSettings, None, {"proxies": [RWE(epochs=3)], "preset": "paper"}).proxies
    assert chosen["rwe"] == RWE(epochs=3, images=None)


def test_entry_points_add_plugins(tmp_path, monkeypatch):
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[harness.proxies]\nslow = tests.plugins:Slow\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "proxies", registry.proxies.__wrapped__)
    assert study("proxies=all slow.seconds=3").proxies["slow"].seconds == 3


def test_another_package_called_spaces_is_pointed_out(tmp_path, monkeypatch):
    (tmp_path / "spaces").mkdir()
    (tmp_path / "spaces" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "spaces", raising=False)
    with pytest.raises(InputError, match="Hugging Face"):
        study()


def test_a_familys_key_goes_to_the_members_that_have_it_and_spares_the_baselines():
    chosen = study("zero-cost.batch=8 zero-cost.channels=6").proxies
    assert (chosen["nwot"].batch, chosen["synflow"].channels) == (8, 6)
    assert chosen["flops"].channels is None
