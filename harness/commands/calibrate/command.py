"""`calibrate`: learn a combination of cheap proxies, and test it on other architectures."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.analyse.evidence import Evidence
from harness.calibration.learning import Fit, Learner, TellingFeature, in_words, telling_features
from harness.calibration.model import FILE_NAME, Part, Saved
from harness.calibration.proxy import Combined
from harness.commands.calibrate import report as views
from harness.commands.settings import CalibrateSettings
from harness.contracts import InputError
from harness.experiment.held_out import MIN_SIDE, HeldOutStudy
from harness.experiment.lifecycle import Experiment
from harness.plan.model import ProxyPlan
from harness.registry import BASELINES, COMBINED, KINDS
from harness.render.document import write_csv
from harness.reporting.result import Result, publish, show
from harness.settings.sources import write_study
from harness.support.console import Console, log, say
from harness.support.files import save_json

STUDY_FILE = "combined.toml"
DEFAULT_CALIBRATION = 50
CURVE = (10, 20, 50, 100)


@dataclass(frozen=True, kw_only=True)
class CalibrationResult(Result):
    """The held-out study with its row `combined`, the learning curve, and the saved proxy."""

    curve: pd.DataFrame
    file: Path


def calibrate(file: str | Path | None = None, /, **keys: Any) -> CalibrationResult:
    """Calibrate on one space, and write the reports. The keywords are as for `run`."""
    with Experiment(CalibrateSettings, file, keys) as experiment:
        settings, out = experiment.settings, experiment.folder.path
        if any(isinstance(proxy, Combined) for proxy in experiment.config.proxies.values()):
            raise InputError("a combination can't be a part of another")
        holdout = HeldOutStudy(experiment)
        count = settings.calibration or min(DEFAULT_CALIBRATION, len(holdout.architectures) // 2)
        seen, unseen = holdout.checked_split("calibration", count)
        experiment.claim(holdout.plan)
        log(f"Calibrating on {len(seen)} architectures, with {len(unseen)} held out.")

        learner = Learner(holdout.whole(), _candidates(holdout), settings.price)
        experiment.runner.stop()
        fit, curve = learner.fit(seen), _curve(holdout, learner, count, settings.splits)
        evidence = _held_out(holdout, learner, fit, unseen, out)
        lead = views.lead(evidence, len(seen), holdout.training_seconds(seen))
        blocks = list(views.blocks(fit.parts, len(seen), _telling(holdout, learner, fit), curve))

        with experiment.publishing() as stage:
            save_json(_saved(holdout, learner, fit, seen), stage / FILE_NAME)
            keys = holdout.unseen_settings(seen, unseen, out, stage)
            write_study({"proxies": [str(out / FILE_NAME)], **keys}, stage / STUDY_FILE)
            write_csv(curve, stage / "curve.csv")
            result = replace(publish(evidence, stage, blocks, lead), out=out)
        result = experiment.with_networks(result)
    return CalibrationResult(**vars(result), curve=curve, file=out / FILE_NAME)


def present(result: CalibrationResult) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    say(f"Use it on the same space and data, in run or search, as proxies={result.file}")
    return int(result.crashed > 0)


def _candidates(holdout: HeldOutStudy) -> dict[str, ProxyPlan]:
    """A rival that only `versus=` names is no part. Nor is size, beside features alone."""
    config = holdout.config
    own = (
        proxy for label, proxy in config.proxies.items() if config.names[label] in config.requested
    )
    names = {*config.requested, *(() if all(proxy.features for proxy in own) else BASELINES)}
    return {label: own for label, own in holdout.plan.proxies.items() if own.identity.name in names}


def _telling(holdout: HeldOutStudy, learner: Learner, fit: Fit) -> list[TellingFeature]:
    words = [
        in_words(part, holdout.config.proxies[part], feature)
        for part in fit.parts
        for feature in learner.features[part]
    ]
    return telling_features(fit.examples, fit.truth, words, fit.lineages)


def _held_out(
    holdout: HeldOutStudy, learner: Learner, fit: Fit, unseen: list[str], out: Path
) -> Evidence:
    # Gathered apart, so that a population proxy ranks these among themselves.
    scoring = {
        label: proxy for label, proxy in holdout.config.proxies.items() if not proxy.features
    }
    config = replace(holdout.config, proxies=scoring)
    evidence, whole = holdout.held_out(config, unseen, out / STUDY_FILE), learner.evidence
    return replace(
        evidence,
        title=f"A calibrated proxy for {holdout.space_name}",
        scores=pd.concat([evidence.scores, learner.scores(fit, unseen)], ignore_index=True),
        crashed=whole.crashed,
        families=evidence.families | {COMBINED: KINDS[COMBINED]},
    )


def _curve(holdout: HeldOutStudy, learner: Learner, count: int, splits: int) -> pd.DataFrame:
    rows = []
    # Whole lineages may take a split past its size.
    for size in sorted({len(holdout.split(size)[0]) for size in (*CURVE, count)}):
        for split in range(splits):
            seen, unseen = holdout.split(size, split / splits)
            if len(unseen) >= MIN_SIDE:
                try:
                    figures = learner.test(seen, unseen)
                except InputError:  # a small split can be constant
                    continue
                rows.append({"calibration": len(seen), "split": split + 1} | figures)
    return pd.DataFrame(rows)


def _saved(holdout: HeldOutStudy, learner: Learner, fit: Fit, seen: list[str]) -> Saved:
    proxies, space = holdout.config.proxies, holdout.config.spaces[holdout.space_name]
    return Saved(
        space=holdout.space_name,
        data=holdout.plan.data.name,
        fingerprint=holdout.plan.data.fingerprint,
        size={"layers": space.layers, "channels": space.channels},
        size_input=space.published_input,
        parts=[
            Part(
                name=holdout.config.names[name],
                version=proxies[name].version,
                settings=proxies[name].model_dump(mode="json"),
                features=learner.features[name],
            )
            for name in fit.parts
        ],
        architectures=seen,
        model=fit.model,
    )
