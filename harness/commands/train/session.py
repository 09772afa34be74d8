"""A run from its start, or its last checkpoint, to its files."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import pandas as pd
import torch

from harness.commands.train import checkpoint, export
from harness.commands.train.job import Job
from harness.commands.train.loop import Loop
from harness.commands.train.ranks import Ranks, joined
from harness.commands.train.record import Trained
from harness.commands.train.report import publish, write_curve
from harness.commands.train.source import Resident, Source
from harness.contracts import InputError, Unsupported
from harness.data.catalogue import load_dataset
from harness.evaluate.withdrawn import may_be_wrong
from harness.evaluate.workers.evaluator import using_kernels
from harness.plan.checks import check_inputs
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.support.console import Console, say
from harness.support.text import duration

MAX_DEFAULT_WORKERS = 32
MEASURES = {"top1": "top-1", "top5": "top-5", "r2": "R²"}
MAY_BE_WRONG = (
    "An earlier release trained some of these epochs on a GPU. If that was with torch 2.13 or "
    "older, and the network has a padded average pool, their gradients were wrong: start again "
    "with another out=."
)


def run_job(job: Job) -> Trained:
    """Train, and on the first rank write the files."""
    with joined(job.settings.device) as ranks:
        gpus = [ranks.device] if ranks.device.type == "cuda" else []
        source = _source(job, ranks)
        folder = Folder(job.out(source.fingerprint), "train")
        try:
            with (
                torch.random.fork_rng(gpus),
                torch.enable_grad(),
                using_kernels(job.settings.kernels),
            ):
                loop = Loop(job, source, ranks)
                # The checkpoint itself says which run it belongs to.
                with folder.claimed(Definition()) if ranks.leads else nullcontext():
                    return _complete(loop, folder)
        except FloatingPointError as error:
            raise FloatingPointError(f"{error}. Try a lower rate=.") from None
        except Unsupported as reason:
            raise InputError(str(reason)) from None
        except torch.OutOfMemoryError:
            raise InputError(
                "the device ran out of memory. Choose a smaller batch=, or share it between "
                "more GPUs with torchrun."
            ) from None


def _source(job: Job, ranks: Ranks) -> Source:
    settings = job.settings
    if not (job.streams and job.image_size):
        dataset = load_dataset(settings.data, job.image_size)
        check_inputs(job.space_name, job.space, dataset)
        return Resident(dataset, ranks.device)
    from harness.commands.train.stream import Streamed

    # On the CPU, the network takes far longer than decoding, and needs the cores.
    cores = joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    spare = min(max(cores - 1, 0), MAX_DEFAULT_WORKERS) if ranks.device.type == "cuda" else 0
    workers = spare if settings.workers is None else settings.workers
    folder = Path(settings.data).expanduser()
    return Streamed(folder, job.image_size, settings, workers, ranks.device)


def _complete(loop: Loop, folder: Folder) -> Trained:
    job, source, leads, out = loop.job, loop.source, loop.ranks.leads, folder.path
    log = partial(say, console=Console(stderr=True, quiet=not leads))
    identity = job.identity(source.fingerprint)
    if state := checkpoint.load(out, identity):
        loop.restore(state)
    elif any((out / name).exists() for name in (export.WEIGHTS, export.PROGRAM)):
        raise InputError(f"{out} holds a trained network but no checkpoint. Choose another out=.")
    in_doubt = any(may_be_wrong(row["hardware"], row.get("software", "")) for row in loop.curve)
    run = Trained(
        pd.DataFrame(),
        out,
        {"data": job.settings.data, **job.keys()},
        source.description,
        source.class_names,
        source.shape,
        loop.train_images,
        loop.test_images,
        *loop.size(),
        noun=source.noun,
        warning=MAY_BE_WRONG if in_doubt else "",
    )
    if run.warning:
        log(run.warning)
    log(
        f"Training {run.params:,} parameters on {run.train_images:,} {run.noun}s "
        f"({loop.ranks.hardware}). {len(loop.curve)} of {loop.recipe.epochs} epochs are in {out}."
    )
    if loop.trainer.recipe.precision != loop.recipe.precision:
        log("This GPU only emulates bfloat16, so it trains in float32.")
    try:
        while not loop.finished:
            loop.run_epoch()
            if leads:
                checkpoint.save(out, identity, **loop.state())
                write_curve(pd.DataFrame(loop.curve), out)
            log(_progress(loop))
    except (KeyboardInterrupt, FloatingPointError):
        if leads and loop.curve:
            _save(folder, loop, replace(run, curve=pd.DataFrame(loop.curve)))
            log(f"Partial report: {out / 'report.html'}")
        raise
    run = replace(run, curve=pd.DataFrame(loop.curve))
    if leads:
        run = replace(run, export_failure=_export(loop, out, log))
        run = _save(folder, loop, run)
    return run


def _save(folder: Folder, loop: Loop, run: Trained) -> Trained:
    run = replace(run, effective_test_images=loop.effective_test_images())
    with folder.replacing() as stage:
        publish(replace(run, out=stage))
    return run


def _progress(loop: Loop) -> str:
    row, epochs = loop.curve[-1], loop.recipe.epochs
    left = duration(row["seconds"] * (epochs - row["epoch"]))
    tests = ", ".join(f"{name} {row[key]:.2f}%" for key, name in MEASURES.items() if key in row)
    return (
        f"epoch {row['epoch']}/{epochs}: loss {row['train_loss']:.3f}, {tests}, "
        f"{duration(row['seconds'])}"
    ) + ("" if loop.finished else f", about {left} left")


def _export(loop: Loop, out: Path, log: Callable[[str], None]) -> str:
    """Save the network, and return why `torch.export` failed, if it did."""
    bare = loop.build()
    export.save_weights(loop.network, bare, out)
    if not loop.job.settings.export:
        return ""
    log("Exporting the network.")
    try:
        export.save_program(bare, loop.source, out)
    except InputError:  # the file can't be written
        raise
    except Exception as error:  # a plug-in's network may branch on its data
        first_line = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {first_line}"
    return ""
