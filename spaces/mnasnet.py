"""The MnasNet space (Tan et al., 2019), as Accel-NASBench trained it (Ahmad et al., 2024)."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from harness.contracts import (
    MAX_CHANNELS,
    MAX_LAYERS,
    Blueprint,
    Edge,
    InputError,
    Table,
)
from spaces.shared.base import CategoricalSpace, Genes
from spaces.shared.published import Fetch, accuracy_table, github_file
from spaces.shared.text import clean

if TYPE_CHECKING:
    from torch import nn

KEYS = {"e": "expansion", "k": "kernel", "l": "depth", "se": "squeeze-excite flag"}
"""The benchmark's letters for a stage's genes."""
DEEPEST = (3, 3, 3, 3, 3, 4, 3)
VALUES = tuple(
    values for depth in DEEPEST for values in ((1, 4, 6), (3, 5), range(1, depth + 1), (0, 1))
)
"""What each gene chooses from, stage by stage."""
EXPECTED = (
    f"expected {len(DEEPEST)} stages such as e6k5l2se1, the benchmark's block0_e to block6_se, "
    "or its four lists of expansions, kernels, depths and squeeze-excite flags"
)

_WORD = re.compile("e([0-9])_?k([0-9])_?l([0-9])_?se([0-9])")
_SETTING = re.compile(r"\bblock([0-9]+)_(e|k|l|se)['\"]?\s*(?:[:=]|, value:)\s*['\"]?([\w.+-]+)")
_LISTS = re.compile(r"\[?" + ",".join([r"\[([^\[\]]*)\]"] * len(KEYS)) + r",?\]?")

RUNS = github_file(
    "afzalxo/Accel-NASBench",
    "42603572d530310e6bac7191d00cf45625a6b197",
    "anb_dataset/anb_dataset_jsons.tar.gz",
    "3520992d42e368b7c08c99fc3f6612855b5b366bf98668a7f19d49f3131aa4ae",
)
DEVICES = {
    "a100": "throughput_a100",
    "rtx3090": "throughput_3090",
    "tpuv2": "throughput_tpuv2",
    "tpuv3": "throughput_tpuv3",
    "zcu102": "latency_zcu102",
    "vck190": "latency_vck190",
    "zcu102-throughput": "throughput_zcu102",
    "vck190-throughput": "throughput_vck190",
}
"""Our names for the benchmark's measurements. Only the two FPGAs have a measured latency."""


class Stage(NamedTuple):
    """A run of equal blocks."""

    expansion: int
    kernel: int
    depth: int
    squeeze_excite: int

    def __str__(self) -> str:
        return "".join(f"{key}{value}" for key, value in zip(KEYS, self, strict=True))


class MnasNet(CategoricalSpace):
    """Accel-NASBench: 7 stages of MnasNet blocks for ImageNet, as words such as e6k5l2se1."""

    published_input = (3, 224, 224), 1000
    published_data = {"imagenet": ()}
    unscored = ("layers",)
    report_notes = (
        "The published training of mnasnet is short, 16 epochs of ImageNet, so a full training "
        "may rank its networks differently. Only 5,125 of its networks have a published accuracy.",
        "mnasnet shrinks its input 32 times, so on images of up to 32 pixels its last stages see "
        "a single pixel. image_size= enlarges the images.",
    )

    layers: int = Field(
        len(DEEPEST), ge=1, le=MAX_LAYERS, description="Unused: the architecture sets the depth"
    )
    channels: int = Field(32, ge=1, le=MAX_CHANNELS, description="Width of the full-size stem")

    def choices(self) -> Genes:
        return tuple(map(len, VALUES))

    def format(self, genome: Genes) -> str:
        return " ".join(map(str, stages_of(genome)))

    def parse(self, text: str) -> Genes:
        text = clean(text).replace("true", "1").replace("false", "0")
        if "block" in text:
            words = _from_settings(text)
        else:
            words = _from_lists(text) if text.startswith(("[", "(")) else _from_words(text)
        if len(words) != len(VALUES):
            raise InputError(EXPECTED)
        return tuple(_gene(position, word) for position, word in enumerate(words))

    def build(self, genome: Genes, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.mobile import mnasnet_network

        return mnasnet_network(stages_of(genome), blueprint)

    def diagram(self, genome: Genes) -> dict[str, list[Edge]]:
        stages = enumerate(stages_of(genome))
        return {"Stages": [(str(node), str(node + 1), str(stage)) for node, stage in stages]}

    def published_table(self, fetch: Fetch) -> Table:
        accuracy: dict[str, list[float]] = {}
        for text, run in self._runs(fetch(RUNS)):
            accuracy.setdefault(text, []).append(run["metrics"]["val_top1"])
        return accuracy_table(
            "mnasnet",
            MnasNet(),
            accuracy,
            data="imagenet",
            metric="top-1 validation accuracy (%)",
            recipe="a short training of 16 epochs, at 160 and then 192 pixels, mostly one run each",
            credit="Ahmad et al. (2024), Accel-NASBench; from github.com/afzalxo/Accel-NASBench "
            "(Apache-2.0)",
        )

    def published_latency(self, fetch: Fetch) -> dict[str, dict[str, float]]:
        times: dict[str, dict[str, list[float]]] = {device: {} for device in DEVICES}
        for text, run in self._runs(fetch(RUNS)):
            for device, measurement in DEVICES.items():
                kind = measurement.partition("_")[0]
                if value := run["platform_perf"][measurement][f"{kind}_mean"]:
                    milliseconds = value if kind == "latency" else 1000 / value
                    times[device].setdefault(text, []).append(milliseconds)
        return {
            device: {text: fmean(runs) for text, runs in own.items()}
            for device, own in times.items()
        }

    def _runs(self, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each run's architecture and record. Nothing is unpacked to the disk."""
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                if member.isfile() and (file := archive.extractfile(member)):
                    run = json.load(file)
                    yield self.format(self.parse(json.dumps(run["architecture"]))), run


def stages_of(genes: Genes) -> list[Stage]:
    """The stages that the genes choose."""
    values = [own[gene] for own, gene in zip(VALUES, genes, strict=True)]
    return [Stage(*values[start : start + len(KEYS)]) for start in range(0, len(values), len(KEYS))]


def _from_words(text: str) -> list[str]:
    matches = [_WORD.fullmatch(word) for word in re.findall(r"[^\s,;|-]+", text)]
    return [word for match in matches if match for word in match.groups()] if all(matches) else []


def _from_settings(text: str) -> list[str]:
    found = _SETTING.findall(text)
    settings = {(stage, key): word for stage, key, word in found}
    wanted = [(str(stage), key) for stage in range(len(DEEPEST)) for key in KEYS]
    is_complete = len(found) == len(wanted) and settings.keys() == set(wanted)
    return [settings[name] for name in wanted] if is_complete else []


def _from_lists(text: str) -> list[str]:
    match = _LISTS.fullmatch("".join(text.split()).replace("(", "[").replace(")", "]"))
    lists = [items.rstrip(",").split(",") for items in match.groups()] if match else []
    if any(len(items) != len(DEEPEST) for items in lists):
        return []
    return [word for stage in zip(*lists, strict=True) for word in stage]


def _gene(position: int, word: str) -> int:
    allowed = [str(value) for value in VALUES[position]]
    if word not in allowed:
        stage, key = divmod(position, len(KEYS))
        raise InputError(
            f"the {list(KEYS.values())[key]} of stage {stage + 1} is {word[:20]!r}, "
            f"and has to be one of {', '.join(allowed)}"
        )
    return allowed.index(word)
