"""The DARTS space (Liu et al., 2019), with the 214 trained genotypes of Yang et al. (2020)."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field

from harness.contracts import (
    MAX_CHANNELS,
    MAX_LAYERS,
    Blueprint,
    InputError,
    Neutral,
    PublishedRuns,
    Table,
)
from spaces.shared.base import Genes
from spaces.shared.cells import (
    NO_OPERATION,
    CellSpace,
    CellSpec,
    Genotype,
    NamedEdges,
    read_genotype,
)
from spaces.shared.published import ON_CIFAR10, Fetch, accuracy_table, github_file, unpickle
from spaces.shared.text import clean

if TYPE_CHECKING:
    from torch import nn

_REPOSITORY = "antoyang/NAS-Benchmark", "c2758da73192d408aad458768f26d3537dd78c40"
GENOTYPES = github_file(
    *_REPOSITORY,
    "Plots/data/modified_search_space/214genotypes.pkl",
    "b8c9d3fec713ba58001166c21d4c23b2d5d3eb5028ca9414438ae047a8a77410",
)
CURVES = github_file(
    *_REPOSITORY,
    "Plots/data/modified_search_space/214_random_architectures.npy",
    "f3c7d4a4ab46b208968b09c5c4356dbfcfd2c9ca0096893c80a3db39d00685bc",
)
CREDIT = (
    "Yang, Esperança and Carlucci (2020), NAS evaluation is frustratingly hard; "
    "from github.com/antoyang/NAS-Benchmark (GPL-3.0)"
)


class DARTS(CellSpace):
    """DARTS cells: 4 nodes and 7 operations, as Genotype(...) text."""

    published_input = (3, 32, 32), 10
    published_data = ON_CIFAR10
    operations = (
        "max_pool_3x3",
        "avg_pool_3x3",
        "skip_connect",
        "sep_conv_3x3",
        "sep_conv_5x5",
        "dil_conv_3x3",
        "dil_conv_5x5",
    )
    nodes = 4
    unscored = ("numbering",)

    layers: int = Field(20, ge=1, le=MAX_LAYERS, description="Cells in the full-size network")
    channels: int = Field(36, ge=2, le=MAX_CHANNELS, description="Width of the full-size network")
    numbering: Annotated[Literal["naslib", "darts"] | None, Neutral(None)] = Field(
        None, description="Whose numbers (input, operation) pairs have: naslib or darts"
    )

    def outputs(self, inputs: Genes) -> Genes:
        return tuple(range(2, self.nodes + 2))

    def sample(self, rng: Generator) -> Genes:
        return self._with_distinct_inputs(super().sample(rng), rng)

    def mutate(self, genome: Genes, rng: Generator) -> Genes:
        return self._with_distinct_inputs(super().mutate(genome, rng), rng)

    def crossover(self, first: Genes, second: Genes, rng: Generator) -> Genes:
        return self._with_distinct_inputs(super().crossover(first, second, rng), rng)

    def format(self, genome: Genes) -> str:
        return str(self.genotype(self.canonical(genome)))

    def parse(self, text: str) -> Genes:
        text = clean(text)
        if "genotype" in text:
            return self.genes(read_genotype(text))
        edges = self._numbered_edges(text) if text.startswith(("(", "[")) else _named_edges(text)
        if len(edges) != 4 * self.nodes:
            raise InputError(
                f"expected Genotype(...), {4 * self.nodes} tokens such as sep_conv_3x3:0, or "
                f"two cells of {2 * self.nodes} (input, operation) pairs"
            )
        cells = edges[: 2 * self.nodes], edges[2 * self.nodes :]
        return self.genes(Genotype(*(CellSpec(cell, self.outputs(())) for cell in cells)))

    def build(self, genome: Genes, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.cells import CellNetwork

        return CellNetwork(self.genotype(genome), blueprint, self.increment, self.squeeze_excite)

    def published_table(self, fetch: Fetch) -> Table:
        accuracy = {
            self.format(self.parse(text)): [percent]
            for text, percent in unpickle(fetch(GENOTYPES).read_bytes())
        }
        recipe = "20 cells, 36 channels, 600 epochs, one run each, at its best epoch"
        return accuracy_table("darts", DARTS(), accuracy, recipe=recipe, credit=CREDIT)

    def published_runs(self, fetch: Fetch) -> list[PublishedRuns]:
        curves = PublishedRuns(
            list(self.published_table(fetch).accuracy),
            range(1, 601),
            {"test accuracy (%)": np.load(fetch(CURVES), allow_pickle=False)},
            separate=False,
            credit=CREDIT,
            has_validation=False,
        )
        return [curves]

    def _numbered_edges(self, text: str) -> NamedEdges:
        """Two cells of (input, operation) pairs. Empty for any other text."""
        cell = rf"\((\(\d,\d\),?){{{2 * self.nodes}}}\)"
        compact = "".join(text.split()).replace("[", "(").replace("]", ")")
        if not re.fullmatch(rf"\({cell},{cell},?\)", compact):
            return ()
        if self.numbering is None:
            raise InputError(
                "each tool numbers the operations in its own way. Write Genotype(...), or say "
                "whose numbers these are: darts.numbering=naslib if 0 is max_pool_3x3, or "
                "darts.numbering=darts if 0 is none"
            )
        names = self.operations if self.numbering == "naslib" else (NO_OPERATION, *self.operations)
        pairs = [(int(source), int(gene)) for source, gene in re.findall(r"(\d),(\d)", compact)]
        if max(gene for _, gene in pairs) >= len(names):
            raise InputError(
                f"numbering={self.numbering} has operations from 0 to {len(names) - 1}"
            )
        return tuple((names[gene], source) for source, gene in pairs)

    def _with_distinct_inputs(self, genome: Genes, rng: Generator) -> Genes:
        """A DARTS node reads two different nodes, so a repeated input is drawn again."""
        genes, choices = list(genome), self.choices()
        for second in range(3, len(choices), 4):
            while genes[second] == genes[second - 2]:
                genes[second] = int(rng.integers(choices[second]))
        return tuple(genes)


def _named_edges(text: str) -> NamedEdges:
    """Tokens such as sep_conv_3x3:0. Empty for any other text."""
    tokens = re.findall(r"[^\s,;|]+", text)
    matches = [match for token in tokens if (match := re.fullmatch(r"(\w+):([0-9])", token))]
    return tuple((match[1], int(match[2])) for match in matches if len(matches) == len(tokens))
