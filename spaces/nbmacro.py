"""NAS-Bench-Macro (Su et al., 2021)."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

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
from spaces.shared.published import ON_CIFAR10, Fetch, accuracy_table, github_file
from spaces.shared.text import clean

if TYPE_CHECKING:
    from torch import nn

BLOCKS = ("identity", "mb3_k3", "mb6_k5")
STAGES = (slice(0, 2), slice(2, 5), slice(5, 8))
DIGITS = 8

RESULTS = github_file(
    "xiusu/NAS-Bench-Macro",
    "61a2bfc2ca0dce04d0997e6cf498047c27d6acf2",
    "data/nas-bench-macro_cifar10.json",
    "686dee8363cc21cca8c1f321ad5749454f2d9b9ca5972682e137e539bc522297",
)


class NBMacro(CategoricalSpace):
    """NAS-Bench-Macro: 3,969 chains of MobileNetV2 blocks, as 8 digits from 0 to 2."""

    published_input = (3, 32, 32), 10
    published_data = ON_CIFAR10
    unscored = ("layers",)

    layers: int = Field(DIGITS, ge=1, le=MAX_LAYERS, description="Unused: the depth is fixed")
    channels: int = Field(32, ge=1, le=MAX_CHANNELS, description="Width of the full-size stem")

    def choices(self) -> Genes:
        return (len(BLOCKS),) * DIGITS

    def format(self, genome: Genes) -> str:
        # After a stage's first block an identity does nothing, so it moves to the stage's end.
        return "".join(
            str(gene)
            for first, *rest in (genome[stage] for stage in STAGES)
            for gene in (first, *sorted(rest, key=lambda gene: gene == 0))
        )

    def parse(self, text: str) -> Genes:
        code = re.sub(r"[\s,\[\]()]", "", clean(text))
        if not re.fullmatch("[0-2]+", code):
            raise InputError(f"expected {DIGITS} digits from 0 to 2, such as 02012100")
        if len(code) != DIGITS:
            # Padding would turn a mistyped code into another network's, and take its accuracy.
            hint = "; leading zeros count, so store codes as text" if len(code) < DIGITS else ""
            raise InputError(f"expected {DIGITS} digits, but found {len(code)}{hint}")
        return tuple(map(int, code))

    def build(self, genome: Genes, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.mobile import nbmacro_network

        return nbmacro_network([genome[stage] for stage in STAGES], blueprint)

    def diagram(self, genome: Genes) -> dict[str, list[Edge]]:
        return {
            f"Stage {number}": [
                (str(node), str(node + 1), BLOCKS[gene])
                for node, gene in enumerate(genome[stage], start=stage.start)
            ]
            for number, stage in enumerate(STAGES, start=1)
        }

    def published_table(self, fetch: Fetch) -> Table:
        results = json.loads(fetch(RESULTS).read_bytes())
        return accuracy_table(
            "nbmacro",
            NBMacro(),
            # Equivalent codes hold copies of the same three runs, which count once.
            {self.format(self.parse(code)): row["test_acc"] for code, row in results.items()},
            recipe="32 channels, 50 epochs, three runs each",
            credit="Su et al. (2021), Prioritized architecture sampling with Monto-Carlo tree "
            "search; from github.com/xiusu/NAS-Bench-Macro (Apache-2.0)",
        )
