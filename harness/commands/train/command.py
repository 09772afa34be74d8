"""`train`: train one architecture in full, and save it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from harness.commands.train.report import Trained, publish, verdict, write_curve
from harness.commands.train.settings import (
    STREAMING_KEYS,
    Job,
    JobSettings,
    TrainSettings,
    recipe_of,
)
from harness.contracts import InputError, Space
from harness.data.catalogue import with_named_data
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.settings.resolving import resolve
from harness.settings.sources import gather
from harness.support.console import conclude, log
from harness.support.text import duration, shorten
from harness.tables.architectures import read_architectures

if TYPE_CHECKING:
    from harness.commands.train.loop import Loop

ALIASES = {"architecture": "architectures", "space": "spaces"}
MEASURES = {"top1": "top-1", "top5": "top-5", "r2": "R²"}


def train(file: str | Path | None = None, /, **settings: Any) -> Trained:
    """Train an architecture, or resume its training. The keywords are the command's keys.

    Raises `FloatingPointError` if training diverges.
    """
    job = make_job(file, settings)
    # Mistakes don't wait for torch.
    from harness.commands.train.loop import training
    from harness.commands.train.saving import export, resume, save_checkpoint

    with training(job) as loop:
        out, leads = job.settings.out or loop.default_folder(), loop.ranks.leads
        folder = Folder(out, "train")
        # The checkpoint itself says which run it belongs to.
        with folder.claimed(Definition()) if leads else nullcontext():
            resume(loop, out)
            run = _announce(loop, out)
            try:
                while not loop.finished:
                    loop.run_epoch()
                    if leads:
                        save_checkpoint(loop, out)
                        write_curve(pd.DataFrame(loop.curve), out)
                        log(_progress(loop))
            except (KeyboardInterrupt, FloatingPointError):
                if leads and loop.curve:
                    _report(run, loop, folder)
                    log(f"Partial report: {out / 'report.html'}")
                raise
            if not leads:
                return replace(run, curve=pd.DataFrame(loop.curve))
            return _report(replace(run, export_failure=export(loop, out)), loop, folder)


def present(run: Trained) -> int:
    """Print the result on the first rank, and return the exit status."""
    if os.environ.get("RANK", "0") == "0":
        conclude(verdict(run), run.out)
    return int(bool(run.export_failure))


def make_job(file: str | Path | None, overrides: Mapping[str, Any]) -> Job:
    """Check every setting."""
    raw = {ALIASES.get(key, key): value for key, value in gather(file, overrides).items()}
    config = resolve(TrainSettings, None, with_named_data(raw))
    settings = config.settings
    name = config.only_space()
    if settings.timeout is not None:
        raise InputError("train has no timeout. Stop it at any time: the same command resumes.")
    if settings.recipe != "imagenet" and (stray := STREAMING_KEYS & settings.model_fields_set):
        raise InputError(f"{min(stray)} applies to recipe=imagenet only")
    if settings.out:
        Folder(settings.out, "train")  # refuses a taken folder before the images are loaded
    space = config.spaces[name]
    return Job(settings, name, space, _architecture(settings, space), recipe_of(config))


def _architecture(settings: JobSettings, space: Space[Any]) -> str:
    listed = _listed(settings.architectures, space, settings.seed)
    pick = 1 if settings.pick is None and len(listed) == 1 else settings.pick
    if not pick or abs(pick) > len(listed):
        raise InputError(
            f"train takes one architecture, and architectures= names {len(listed):,}. "
            f"Choose with pick=, from 1 to {len(listed)}. The last is also -1, and in a search's "
            "front it has the highest score."
        )
    return listed[pick - 1 if pick > 0 else pick]


def _listed(given: str | None, space: Space[Any], seed: int) -> list[str]:
    if given is None or given == "1":  # a count, as for `run`
        return [space.format(space.sample(np.random.default_rng(seed)))]
    # Unlike pathlib's, this test accepts text that is too long to be a file's name.
    if os.path.isfile(os.path.expanduser(given)):  # noqa: PTH111, PTH113
        return read_architectures(Path(given).expanduser(), space)
    try:
        return [space.format(space.parse(given))]
    except InputError as error:
        raise InputError(
            f"architectures={shorten(given, 60)} is neither a file nor an architecture: {error}"
        ) from None


def _announce(loop: Loop, out: Path) -> Trained:
    """The run's description, which has no curve yet."""
    job, examples = loop.job, loop.examples
    switches: dict[str, Any] = {
        key: True for key in ("mirror", "trained_weights") if getattr(job.settings, key)
    }
    switches |= job.settings.model_dump(mode="json", include={"loss", "metric"}, exclude_none=True)
    run = Trained(
        pd.DataFrame(),
        out,
        {"data": job.settings.data, **switches, **job.keys()},
        examples.description,
        examples.class_names,
        examples.shape,
        loop.train_images,
        loop.test_images,
        *loop.size(),
        noun=examples.noun,
        metric_name=examples.metric_name,
    )
    loop.ranks.log(
        f"Training {run.params:,} parameters on {run.train_images:,} {run.noun}s "
        f"({loop.ranks.hardware}). {len(loop.curve)} of {loop.recipe.epochs} epochs are in {out}."
    )
    if loop.fingerprint and loop.fingerprint.redraws:
        loop.ranks.log("It starts from fresh weights. To keep its own, add trained_weights=true.")
    if loop.trainer.recipe.precision != loop.recipe.precision:
        loop.ranks.log("This GPU only emulates bfloat16, so it trains in float32.")
    return run


def _progress(loop: Loop) -> str:
    row, epochs = loop.curve[-1], loop.recipe.epochs
    left = duration(row["seconds"] * (epochs - row["epoch"]))
    tests = ", ".join(f"{name} {row[key]:.2f}%" for key, name in MEASURES.items() if key in row)
    tests = tests or f"{loop.examples.metric_name} {row['metric']:.4g}"
    return (
        f"epoch {row['epoch']}/{epochs}: loss {row['train_loss']:.3f}, {tests}, "
        f"{duration(row['seconds'])}"
    ) + ("" if loop.finished else f", about {left} left")


def _report(run: Trained, loop: Loop, folder: Folder) -> Trained:
    effective = loop.effective_test_images()
    run = replace(run, curve=pd.DataFrame(loop.curve), effective_test_images=effective)
    with folder.replacing() as stage:
        publish(run, stage)
    return run
