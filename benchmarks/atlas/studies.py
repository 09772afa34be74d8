"""Scoring each space's sample with the proxies of its study file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from statistics import mode
from tempfile import TemporaryDirectory
from typing import Any

import harness
from benchmarks.atlas.results import HERE, REPORTS, SEED, TUNED, SpaceStudy
from harness.plan.keys import Identity
from harness.plan.model import FILE_NAME, Plan, SpacePlan
from harness.plan.truth import source_of
from harness.registry import BASELINES
from harness.settings.config import SIZE
from harness.support.text import listed
from spaces.torchvision_models import WEIGHTS

MAX_MODEL_PARAMETERS = 100_000_000


def study_file(space: str) -> Path:
    """It holds everything but the seed and the images."""
    return HERE / f"{space}.toml"


def study_keys(space: str) -> dict[str, Any]:
    """The study file's contents."""
    return tomllib.loads(study_file(space).read_text())


def tuned_rwe() -> dict[str, Any]:
    """The settings that the published tuning chose."""
    return dict(tomllib.loads((REPORTS / "tune-nb201" / "best.toml").read_text())["rwe"])


def measure(space: str, keys: Mapping[str, Any]) -> SpaceStudy:
    """Run one space's study. What the store holds is not computed again."""
    keys = {**keys, "seed": SEED}
    if "rwe" in study_keys(space)["proxies"]:
        keys["vary.rwe.each"] = [{}, tuned_rwe()]
    with TemporaryDirectory() as scratch:
        if space == "torchvision":
            keys["architectures"] = str(_list_models(Path(scratch, "models-up-to-100M.txt")))
        result = harness.run(study_file(space), out=Path(scratch, "out"), **keys)
        plan = Plan.load(result.out / FILE_NAME)
    sample = plan.spaces[space]
    variants = [label for label in plan.proxies if label.startswith("rwe(")]
    renamed = dict(zip(variants, ("rwe", TUNED), strict=False))
    tables = sample.tables_by_heading()
    return SpaceStudy(
        name=space,
        scores=result.scores.replace({"proxy": renamed}),
        fidelity=result.fidelity.replace({"proxy": renamed}),
        truths={heading: source_of(table) for heading, table in tables.items()},
        facts={
            "Architectures": sample.sample,
            "Images": _images(plan),
            "Size": _sizes(plan, sample, renamed),
        },
        notes=[*plan.notes, *sample.notes],
    )


def _list_models(path: Path) -> Path:
    from torchvision import models

    weights = {name: models.get_model_weights(name) for name in models.list_models(models)}
    names = [
        name
        for name, own in weights.items()
        if WEIGHTS in own.__members__ and own[WEIGHTS].meta["num_params"] <= MAX_MODEL_PARAMETERS
    ]
    path.write_text("\n".join(names))
    return path


def _images(plan: Plan) -> str:
    side = plan.settings["image_size"]
    return plan.data.name + (f", enlarged to {side} pixels" if side else "")


def _sizes(plan: Plan, sample: SpacePlan, renamed: Mapping[str, str]) -> str:
    """The size that most proxies saw, any exceptions, and that of the trained networks."""

    def words(identity: Identity) -> str:
        size = {key: identity.settings.get(key) for key in SIZE}
        return listed(f"{value} {key}" for key, value in size.items() if value) or "the full size"

    seen = {
        renamed.get(label, label): words(proxy.identity)
        for label, proxy in plan.proxies.items()
        if label not in BASELINES
    }
    usual = mode(seen.values())
    sentences = [f"The proxies saw {usual}."]
    sentences += [f"{name} saw {size}." for name, size in seen.items() if size != usual]
    if set(seen.values()) != {"the full size"}:
        sentences.append(f"The full size is {words(sample.identity)}.")
    return " ".join(sentences)
