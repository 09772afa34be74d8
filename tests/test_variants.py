import json

import pytest

import harness
from harness import InputError
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from harness.settings.sources import split_arguments
from proxies.rwe import RWE
from tests.plugins import Noisy, Rank

NOISY = "tests.plugins:Noisy"


def variants(file=None, **keys):
    config = resolve(RunSettings, file, keys)
    assert resolve(RunSettings, None, config.as_settings()).proxies == config.proxies
    return dict(list(config.proxies.items())[2:])


def typed(line):
    return variants(**split_arguments(line.split())[1])


def test_every_way_of_asking_gives_the_same_rows(tmp_path):
    expected = {f"rwe(images={n})": RWE(images=n, epochs=3) for n in (256, 1024)}
    (tmp_path / "s.toml").write_text(
        'proxies = "rwe"\nrwe.epochs = 3\n[vary.rwe]\nimages = [256, 1024]'
    )
    assert typed("proxies=rwe rwe.epochs=3 Vary.RWE.Images=256,1_024,256") == expected
    assert variants(tmp_path / "s.toml") == expected
    assert variants(proxies=list(expected.values())) == expected
    assert variants(proxies=RWE(epochs=3), vary={"rwe": {"images": [256, 1024]}}) == expected


def test_several_keys_make_a_grid_and_a_family_varies_each_member():
    assert list(typed("proxies=rwe vary.rwe.images=256,none vary.rwe.head=sgd,ridge")) == [
        f"rwe(head={head}, images={images})"
        for images in (256, "none")
        for head in ("sgd", "ridge")
    ]
    labels = typed("proxies=nwot,synflow,snip vary.zero-cost.batch=8,16")
    assert " ".join(labels) == "nwot(batch=8) nwot(batch=16) synflow snip(batch=8) snip(batch=16)"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vary.rwe.image=1,2", r"Did you mean rwe\.images"),
        ("vary.rew.images=256", "Did you mean rwe"),
        ("vary.rwe.images=256,3", "images=3 is not valid"),
        ("vary.rwe.images=", "0 variants"),
        ("vary.rwe=256", "for example"),
        ("proxies=nwot vary.rwe.images=256,512", "this study's proxies"),
        ("vary.nasnet.layers=3,5", "this study's proxies"),
        ("vary.flops.layers=3,5", "baseline"),
        (f"vary.rwe.epochs={'1,' * 20} vary.rwe.batch={'1,' * 20}", "400 variants"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(InputError, match=message):
        typed(line)


class Signed(Rank):
    sign: int = 1

    def aggregate(self, extras):
        return [self.sign * rank for rank in super().aggregate(extras)]


@pytest.mark.slow
def test_variants_share_results_with_plain_runs_and_survive_saving(widths, pool):
    keys = widths | {"architectures": 8}
    harness.run(proxies=Signed(sign=-1), **keys)
    pool.ran.clear()
    result = harness.run(proxies=[Signed(), Signed(sign=-1)], **keys)
    assert len(pool.ran) == 8
    for each in (result, harness.report(result.out), harness.run(result.out / "study.json")):
        spearman = each.fidelity.set_index("proxy").spearman
        assert [spearman[f"{__name__}:Signed(sign={n})"] for n in (1, -1)] == pytest.approx([1, -1])
    assert len(pool.ran) == 8
    gate = harness.check(result.out)
    assert gate.passed
    assert len(gate.table) == 4


@pytest.mark.slow
def test_a_calibration_takes_variants_as_parts_and_a_search_does_not(widths):
    keys = widths | {"proxies": [Noisy(noise=0, sign=-1), Noisy(noise=1)]}
    file = harness.calibrate(**keys, splits=1, price=0, Widths={"channels": 1}).file
    assert {part["name"] for part in json.loads(file.read_text())["parts"]} <= {
        NOISY,
        "params",
        "flops",
    }
    assert harness.run(file.with_suffix(".toml")).fidelity.spearman.min() > 0.9
    with pytest.raises(InputError, match="no variants"):
        harness.search(**keys)
