"""The two papers' claims, beside the measurements in the other reports."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.atlas.results import REPORTS
from benchmarks.protocol.searches import SEARCHED
from benchmarks.replay_nb201 import trades
from harness.analyse.retention import ALL, LATER
from harness.analyse.verdict import USEFUL
from harness.commands.simulate.paper import TOLERANCE
from harness.render.document import Cell, TableBlock
from harness.support.text import DASH, duration, listed

Claim = tuple[str, str, str, str]
HELD, FAILED, UNDECIDED, UNTESTED = "Held", "Failed", "Undecided", "Untested"
COMPARED = ("rwe", "low-fidelity", "flops")
PAPER_SIZE, PUBLISHED_RWE = ("rwe-nb201", "rwe-darts"), "rwe(batchnorm=untouched)"
FINAL = "final generations"
SAMPLES = {
    FINAL: "the searches' final generations",
    "random sample": "random samples",
}


def claims() -> TableBlock:
    """One row for each claim."""
    protocol = pd.read_csv(REPORTS / "protocol" / "statistics.csv")
    rows = [*_against_training(protocol), *_at_the_papers_size(), *_short_runs(), *_simulation()]
    caption = (
        "Hu is Hu, Cheng, He and Lu (2021), and KM is Kyriakides and Margaritis (2019). An outcome "
        "at our scale may not hold at the paper's. Intervals are 95%. The reports protocol, "
        "rwe-nb201, rwe-darts, optimizers, simulation and replay-nb201 give the data and methods."
    )
    return TableBlock(["Claim", "Our measurement", "Our scale", "Outcome"], rows, caption)


def _against_training(protocol: pd.DataFrame) -> Iterator[Claim]:
    scale = (
        f"RWE sees {SEARCHED.images:,} images, and the short training is far smaller than the "
        "paper's"
    )
    final = protocol[protocol["sample"] == FINAL]
    nasnet = final[final.space == "nasnet"].set_index("proxy")
    rwe, trained, size = (Cell.estimate(nasnet.loc[name], "spearman") for name in COMPARED)
    yield (
        "Hu: on a NASNet search's final generation, RWE reaches Spearman 0.942, and low-fidelity "
        "training 0.909",
        f"RWE reaches {rwe}, low-fidelity training {trained}, and flops {size} "
        f"(n = {nasnet.n.max()}, from {nasnet.searches.max()} searches)",
        f"The paper's population and generations, with a few epochs on digits as truth. {scale}",
        _at_this_scale(failed=nasnet.spearman_high["rwe"] < 0.942),
    )
    for sample, where in SAMPLES.items():
        rows = protocol[(protocol["sample"] == sample) & (protocol.proxy == "low-fidelity")]
        yield (
            f"Hu: RWE ranks better than low-fidelity training. Tested on {where}",
            f"RWE's lead is {_by_space(rows, 'rwe_lead', '+z.2f')}",
            scale + (". RWE itself steered the searches" if sample == FINAL else ""),
            _everywhere(rows, "rwe_lead"),
        )


def _by_space(rows: pd.DataFrame, column: str, spec: str) -> str:
    return "; ".join(
        f"{Cell.estimate(row, column, spec)} on {row.space} (n = {row.n:,})"
        for _, row in rows.iterrows()
    )


def _at_this_scale(held: bool = False, failed: bool = False) -> str:
    return f"{HELD if held else FAILED if failed else UNDECIDED} at this scale"


def _everywhere(rows: pd.DataFrame, column: str, least: float = 0) -> str:
    """For the claim that a figure is above this on every space. One space can refute it."""
    if failed := list(rows.space[rows[f"{column}_high"] < least]):
        return f"{FAILED} on {listed(failed)}, at this scale"
    return _at_this_scale(held=bool((rows[f"{column}_low"] > least).all()))


def _at_the_papers_size() -> Iterator[Claim]:
    fidelity = pd.concat(pd.read_csv(REPORTS / name / "fidelity.csv") for name in PAPER_SIZE)
    rwe, size = (fidelity[fidelity.proxy == name] for name in (PUBLISHED_RWE, "flops"))
    scale = "The paper's network and head, on all 50,000 images as JPEG re-encodings"
    yield (
        "Hu: RWE estimates performance reliably, whatever the search space",
        f"On random samples, it reaches {_by_space(rwe, 'spearman', 'z.2f')}. "
        f"flops reaches {_by_space(size, 'spearman', 'z.2f')}",
        f"{scale}, against published trainings. We take reliable to mean a Spearman correlation "
        f"above {USEFUL}. On darts, two trainings agree at only 0.64, and the best proxy here gets "
        f"{fidelity.spearman[fidelity.space == 'darts'].max():.2f}",
        _everywhere(rwe, "spearman", USEFUL),
    )
    yield (
        "Hu: RWE takes under a minute an architecture, on a GPU",
        "; ".join(f"{duration(r.seconds)} on {r.space} ({r.hardware})" for r in rwe.itertuples()),
        f"{scale}, on a CPU",
        UNTESTED,
    )
    yield (
        "Hu: the search finds a network with errors of 2.98% on CIFAR-10 and 27.6% on ImageNet",
        DASH,
        "Neither recipe has been run in full",
        UNTESTED,
    )


def _short_runs() -> Iterator[Claim]:
    pairs = pd.read_csv(REPORTS / "optimizers" / "retention.csv").query("epochs < against_epochs")
    every, later = (pairs[pairs.subset == subset] for subset in (ALL, LATER))
    longest = pairs.against_epochs.max()
    scale = f"{every.n.max()} narrowed DeepNEAT networks on digits, with {longest:g} short epochs"
    own = every[every.run == every.against]
    yield (
        "KM: most short runs have tau above 0.65 with their own 50-epoch run",
        f"{(own.kendall > 0.65).sum()} of {len(own)} do with their longest run. "
        f"{(above := own.kendall_low > 0.65).sum()} are shown to be above it, and "
        f"{(below := own.kendall_high < 0.65).sum()} below",
        scale,
        _at_this_scale(held=above.mean() > 0.5, failed=below.mean() >= 0.5),
    )
    against_adam = later[later.against == "reduced-adam"].set_index(["run", "epochs"])
    best = against_adam.loc[[("reduced-adam", longest / 2), ("reduced-sgd-nesterov", longest / 4)]]
    yield (
        "KM: on the later half, Adam at 20 epochs and Nesterov SGD at 10 have tau 0.964 with Adam "
        "at 50",
        " and ".join(str(Cell.estimate(row, "kendall")) for _, row in best.iterrows()),
        f"{best.n.max()} of those networks, after a half and a quarter of the epochs",
        _at_this_scale(failed=(best.kendall_high < 0.964).any()),
    )
    yield (
        "KM: complex networks keep their ranking better",
        f"The median tau of {len(every)} pairs is {later.kendall.median():.2f} on the later half, "
        f"and {every.kendall.median():.2f} on all",
        f"{scale}. The pairs share their networks, so the medians have no interval",
        _at_this_scale(),
    )


def _simulation() -> Iterator[Claim]:
    table = pd.read_csv(REPORTS / "simulation" / "simulation.csv")
    gap = (table["mean"] - table.paper_mean).abs().max()
    yield (
        "KM: a search on a noisy Rastrigin function finds the values of their Table 2",
        f"The largest gap in {len(table)} means is {gap:.4f}",
        f"The paper's: {table.repeats.min():,} searches for each",
        HELD if gap <= TOLERANCE else FAILED,
    )
    replay = pd.read_csv(REPORTS / "replay-nb201" / "replay.csv")
    pairs, real, _ = trades(replay)
    yield (
        "KM: a worse proxy can win, if what it saves buys more generations",
        f"It won in {real} of the {pairs} pairings in which the Rastrigin model says that it would",
        "NAS-Bench-201, with NAS-Bench-Suite-Zero's published scores as the proxies",
        "Mostly held" if real > pairs / 2 else "Mostly failed",
    )
