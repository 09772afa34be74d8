"""What a training run measured, with its intervals, and its report."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.stats import binomtest, kurtosis, t

from harness.render.document import (
    Block,
    Code,
    Document,
    Facts,
    Figure,
    Heading,
    Notes,
    Verdict,
    write_csv,
    write_report,
)
from harness.render.style import canvas, styled
from harness.settings.values import format_command
from harness.support.text import count, duration, span

FORMAT = 2
TOP = 5
CLASS_NOTES = (
    "Intervals are Wilson's 95%, over the test {noun}s. Those that are made from one original "
    "count for less. The variation between seeds is left out.",
    "Training loss is the main head's, with augmentation, path dropout and label smoothing as "
    "set. Test loss has none of them.",
)
REGRESSION_NOTES = (
    "R² is the share of a target's variance that the network explains, averaged over the targets. "
    "Guessing the mean gets 0%.",
    "The interval is 95%, over the test {noun}s. The variation between seeds is left out.",
    "The loss is the mean squared error of the standardised targets.",
)
TASK_NOTES = ("The result has no interval. It varies with the test {noun}s and with the seed.",)


@dataclass(frozen=True)
class Trained:
    """A run's learning curve, with a row for each epoch, and what it describes."""

    curve: pd.DataFrame
    out: Path
    settings: dict[str, Any]
    """The keys that repeat the run."""
    data: str
    class_names: tuple[str, ...]
    """Empty unless each row has one class."""
    shape: tuple[int, ...]
    train_images: int
    test_images: int
    params: int
    macs: int
    export_failure: str = ""
    effective_test_images: dict[str, float] = field(default_factory=dict)
    """For "top1" and "top5", where test images share an original and so count for less."""
    noun: str = "image"
    """What a report calls one of the data's examples."""
    metric_name: str = ""
    """What `metric` measures, on a task that has neither top-1 accuracy nor R²."""

    @property
    def metric(self) -> float:
        """The last epoch's value of the task's metric, where higher is better."""
        return float(self.curve[next(iter(_measures(self).values()))].iloc[-1])

    @property
    def top1(self) -> float:
        """The last epoch's test accuracy, in percent."""
        return float(self.curve["top1"].iloc[-1])

    @property
    def top5(self) -> float:
        """The last epoch's top-5 test accuracy, in percent."""
        return float(self.curve["top5"].iloc[-1])

    @property
    def r2(self) -> float:
        """For regression, the last epoch's test R², in percent."""
        return float(self.curve["r2"].iloc[-1])

    def interval(self, percent: float, measure: str = "top1") -> tuple[float, float]:
        """Wilson's 95% interval for an accuracy on the test images, or the last interval of R²."""
        if not self.class_names:
            return float(self.curve["r2_low"].iloc[-1]), float(self.curve["r2_high"].iloc[-1])
        images = round(self.effective_test_images.get(measure, self.test_images))
        low, high = binomtest(round(percent * images / 100), images).proportion_ci(method="wilson")
        return 100 * float(low), 100 * float(high)


def r2_interval(outputs: NDArray[Any], targets: NDArray[Any]) -> tuple[float, float]:
    """A 95% interval in percent, by the delta method on the log of the unexplained share."""
    targets = targets.astype(np.float64)
    errors = (outputs - targets) ** 2 / targets.var(0)
    spreads = (targets - targets.mean(0)) ** 2 / targets.var(0)
    if (unexplained := errors.mean()) == 0:
        return 100, 100
    influence = (errors - errors.mean(0) * spreads).mean(1) / unexplained
    rows = len(targets)
    # Heavy-tailed errors make the spread itself unsure, which fewer degrees of freedom allow for.
    freedom = rows / kurtosis(influence, fisher=False) if influence.any() else rows
    margin = t.ppf(0.975, freedom) * influence.std(ddof=1) / np.sqrt(rows)
    low, high = 100 * (1 - unexplained * np.exp([margin, -margin]))
    return float(low), float(high)


def independent_images(correct: NDArray[np.bool_], sources: NDArray[np.int64]) -> float:
    """The images that would give the same variance if they were independent (Kish, 1965)."""
    _, group = np.unique(sources, return_inverse=True)
    groups, mean = group.max() + 1, correct.mean()
    residuals = np.bincount(group, correct - mean)
    variance = residuals @ residuals / len(correct) ** 2 * groups / max(groups - 1, 1)
    if variance < 1e-15:  # all right or all wrong, which says nothing of how alike they are
        return float(groups)
    return float(np.clip(mean * (1 - mean) / variance, groups, len(correct)))


def write_curve(curve: pd.DataFrame, out: Path) -> None:
    """Write curve.csv."""
    write_csv(curve, out / "curve.csv")


def publish(run: Trained, out: Path) -> None:
    """Write the curve, the reports and train.json."""
    write_curve(run.curve, out)
    summary = {key: value for key, value in vars(run).items() if key not in ("curve", "out")}
    summary |= {"format": FORMAT, "epochs_done": len(run.curve)}
    if run.metric_name:
        summary["metric"], notes = run.metric, list(TASK_NOTES)
    else:
        del summary["metric_name"]
        notes = list(CLASS_NOTES if run.class_names else REGRESSION_NOTES)
        results = {"top1": run.top1, "top5": run.top5} if run.class_names else {"r2": run.r2}
        for name, value in results.items():
            summary |= {name: value, f"{name}_interval": run.interval(value, name)}
    (out / "train.json").write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
    blocks: list[Block] = [
        Verdict(verdict(run)),
        Heading("Learning curve"),
        Figure("learning-curve", _curves(run), "Every epoch's values are in curve.csv."),
        Notes(
            [
                f"The result is the last epoch's. The test {run.noun}s chose nothing.",
                *(note.format(noun=run.noun) for note in notes),
            ]
        ),
        Heading("The run"),
        Facts(_facts(run)),
        Code(format_command("python -m harness train", run.settings)),
    ]
    write_report(Document("Full training", blocks, run.data), out)


def verdict(run: Trained) -> list[str]:
    """The run's outcome, in a few sentences."""
    done, epochs = len(run.curve), run.settings["epochs"]
    lines = []
    for name, column in _measures(run).items():
        value = float(run.curve[column].iloc[-1])
        result = (
            f"{value:.4g}"
            if run.metric_name
            else f"{value:.2f}% {span(*run.interval(value, column))}"
        )
        if column.startswith("top"):
            result = f"accuracy {result}, error {100 - value:.2f}%"
        lines.append(
            f"{name} {result}, on {count(run.test_images, f'test {run.noun}')} "
            f"after {count(done, 'epoch')}."
        )
    if done < epochs:
        lines.insert(0, f"Unfinished: stopped after epoch {done} of {epochs}.")
    if run.export_failure:
        lines.append(f"The weights are saved, but torch.export failed: {run.export_failure}")
    return lines


def _measures(run: Trained) -> dict[str, str]:
    """Each one's column in the curve. With five classes or fewer, top-5 says nothing."""
    if run.metric_name:
        return {run.metric_name[0].upper() + run.metric_name[1:]: "metric"}
    if not run.class_names:
        return {"R²": "r2"}
    return {"Top-1": "top1"} | ({"Top-5": "top5"} if len(run.class_names) > TOP else {})


def _facts(run: Trained) -> dict[str, str]:
    hardware = "; ".join(run.curve["hardware"].unique())
    task = f"{len(run.class_names):,} classes" if run.class_names else "regression"
    task = f"judged by {run.metric_name}" if run.metric_name else task
    return {
        "Space": run.settings["spaces"],
        "Architecture": run.settings["architectures"],
        "Size": f"{run.params:,} parameters and {run.macs:,} multiply-adds for one {run.noun}, "
        "without the auxiliary head",
        "Data": f"{run.train_images:,} training {run.noun}s, {task}",
        "Time": f"{duration(run.curve['seconds'].sum())} of training and testing on {hardware}",
    }


@styled()
def _curves(run: Trained) -> matplotlib.figure.Figure:
    figure, curve = canvas(2.7), run.curve
    losses, accuracies = figure.subplots(1, 2)
    marker = "." if len(curve) <= 30 else ""
    for label, column in (("Training", "train_loss"), ("Test", "test_loss")):
        losses.plot(curve["epoch"], curve[column], marker=marker, label=label)
    for label, column in _measures(run).items():
        accuracies.plot(curve["epoch"], curve[column], marker=marker, label=label)
    loss, metric = ("Cross-entropy", "accuracy") if run.class_names else ("Squared error", "R²")
    names = ("Loss", *_measures(run)) if run.metric_name else (loss, f"Test {metric} (%)")
    for axes, name in zip((losses, accuracies), names, strict=True):
        axes.set(xlabel="Epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y")
        axes.legend()
    return figure
