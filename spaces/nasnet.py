"""The NASNet space (Zoph et al., 2018), with NSGA-Net's operations (Lu et al., 2019)."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pydantic import Field

from harness.contracts import MAX_CHANNELS, MAX_LAYERS, Blueprint, InputError
from spaces.shared.base import Genes, tables_of
from spaces.shared.cells import CellSpace, read_genotype
from spaces.shared.text import clean

if TYPE_CHECKING:
    from torch import nn


class NASNet(CellSpace):
    """NASNet cells: 5 nodes and 9 operations, as 40 integers or Genotype(...) text."""

    operations = (
        "max_pool_3x3",
        "avg_pool_3x3",
        "skip_connect",
        "sep_conv_3x3",
        "sep_conv_5x5",
        "dil_conv_3x3",
        "dil_conv_5x5",
        "sep_conv_7x7",
        "conv_7x1_1x7",
    )
    nodes = 5
    paper = {"layers": 20, "channels": 34}
    shipped_tables = tables_of("nasnet")

    layers: int = Field(5, ge=1, le=MAX_LAYERS, description="Cells in the full-size network")
    # So narrow that capacity limits accuracy on digits. At 8, seeds differ as much as cells do.
    channels: int = Field(4, ge=1, le=MAX_CHANNELS, description="Width of the full-size network")

    def outputs(self, inputs: Genes) -> Genes:
        return tuple(node for node in range(2, self.nodes + 2) if node not in inputs)

    def format(self, genome: Genes) -> str:
        genes = self.canonical(genome)
        return " ".join(map(str, genes)) if self.is_sampled(genes) else str(self.genotype(genes))

    def parse(self, text: str) -> Genes:
        text = clean(text)
        if "genotype" in text:
            return self.genes(read_genotype(text))
        words, choices = re.findall(r"[^\s,;\[\]()]+", text), self.choices()
        if len(words) != len(choices):
            raise InputError(
                f"expected {len(choices)} integers or Genotype(...), but found {len(words)} values"
            )
        for position, (word, count) in enumerate(zip(words, choices, strict=True), start=1):
            if word not in map(str, range(count)):
                kind = "an operation" if position % 2 else "an input"
                raise InputError(
                    f"gene {position} is {word!r}, but {kind} there is 0 to {count - 1}"
                )
        return tuple(map(int, words))

    def build(self, genome: Genes, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.cells import CellNetwork

        return CellNetwork(self.genotype(genome), blueprint, self.increment, self.squeeze_excite)
