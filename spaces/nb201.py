"""NAS-Bench-201 (Dong and Yang, 2020)."""

from __future__ import annotations

import csv
import json
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from harness.contracts import (
    MAX_LAYERS,
    Blueprint,
    Edge,
    InputError,
    Neutral,
    PublishedRuns,
    RemoteFile,
    Table,
)
from spaces.shared.base import CategoricalSpace, Genes
from spaces.shared.graphs import complete_graph
from spaces.shared.published import (
    CIFAR10,
    CIFAR100,
    VALIDATION,
    Fetch,
    accuracy_table,
    github_file,
    unpickle,
)
from spaces.shared.text import clean, operation_number

if TYPE_CHECKING:
    from torch import nn

OPERATIONS = ("none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")
EDGES = complete_graph(4)
NOTATION = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"
PATTERN = re.compile(r"(\w+)".join(map(re.escape, NOTATION.split("{}"))))
NUMBERINGS = {
    "naslib": (
        sorted(EDGES),
        ("skip_connect", "none", "nor_conv_3x3", "nor_conv_1x1", "avg_pool_3x3"),
    ),
    "benchmark": (EDGES, OPERATIONS),
}
"""The order of the edges, and that of the operations, in a cell of six numbers."""
SIX_NUMBERS = re.compile(r"[(\[]\s*" + r"[\s,]+".join(["([0-4])"] * 6) + r"[\s,]*[)\]]")

CELLS = github_file(
    "Zhenhan-Huang/NASGraph-Public",
    "1f8fd621c60a48728fcc890818b6b94eee62e4dc",
    "data/nasbench201_cifar10.csv",
    "c82e70b5ffb0dba0f09d88ecc8df5a6d3ce8da8a99ad223285104f4537314033",
)
_FREEREA = "NiccoloCavagnero/FreeREA", "9c2a726cd3adf526c43ae52a515a8fc5ea927fe7"
ACCURACIES = {
    "cifar10": github_file(
        *_FREEREA,
        "cached_metrics/nats/cifar10/accuracies.csv",
        "a41e06dbbd097df080ee6eb3eb8c6a92d589a0f53d51d66147155fcddbcacd2d",
    ),
    "cifar100": github_file(
        *_FREEREA,
        "cached_metrics/nats/cifar100/accuracies.csv",
        "f6487d29eb75cfa40dd1741d7d77f36e935828613576f8ea2d838482f1e10169",
        name="nats-cifar100-accuracies.csv",
    ),
    "imagenet16-120": github_file(
        *_FREEREA,
        "cached_metrics/nats/ImageNet16-120/accuracies.csv",
        "b2c6c6b30cb9dd429106cdca913bf908680a4dc1d53199e062aa1ffae1a9bf9a",
        name="nats-imagenet16-accuracies.csv",
    ),
}
SHORT_RUNS = github_file(
    "hzf1174/RoBoT",
    "ead6c2f4e9f6db932ca3929d43cee19df8d30ce7",
    "data/nb2_cf10_hp12_info.p",
    "1217bae8967cc2539bb7a09a2ebe47b8ca19e1813d959bc0b2ad6472e6a67497",
)
CURVES = github_file(
    "SamuelMintal/Masters_Thesis",
    "5db5b991e4b0761e7c5a60c9f9e2ef18c175abb6",
    "___my_code/_clean_all_merged.csv",
    "4688e06655cc17ee86f3e2f802409b5a89ba5a36e8ebc0c1d27f48ad6d5d6fc5",
)
PARAMETERS_OUTSIDE_CELLS = 73_306
BENCHMARK = "Dong and Yang (2020), NAS-Bench-201"


class NB201(CategoricalSpace):
    """NAS-Bench-201: 15,625 cells of 6 edges and 5 operations, as |op~0|+|op~0|op~1|+... text."""

    published_input = (3, 32, 32), 10
    published_data = {"cifar10": CIFAR10, "cifar100": CIFAR100, "imagenet16-120": ()}
    unscored = ("numbering",)

    layers: int = Field(
        17, ge=1, le=MAX_LAYERS, description="Cells plus the 2 reduction blocks, at full size"
    )
    numbering: Annotated[Literal["naslib", "benchmark"] | None, Neutral(None)] = Field(
        None, description="Whose numbers a cell of six numbers has: naslib or benchmark"
    )

    def choices(self) -> Genes:
        return (len(OPERATIONS),) * len(EDGES)

    def format(self, genome: Genes) -> str:
        # Isomorphic cells stay apart: the benchmark trained each one, and their sizes can differ.
        return NOTATION.format(*(OPERATIONS[gene] for gene in genome))

    def parse(self, text: str) -> Genes:
        text = clean(text)
        if numbers := SIX_NUMBERS.fullmatch(text):
            return self._numbered(tuple(map(int, numbers.groups())))
        match = PATTERN.fullmatch("".join(text.split()))
        if not match:
            raise InputError(
                f"expected a cell of the form {NOTATION.replace('{}', 'op')}, "
                "or six numbers from 0 to 4, such as (2, 0, 3, 1, 4, 2)"
            )
        return tuple(operation_number(name, OPERATIONS) for name in match.groups())

    def build(self, genome: Genes, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.nb201 import network

        return network([OPERATIONS[gene] for gene in genome], blueprint)

    def diagram(self, genome: Genes) -> dict[str, list[Edge]]:
        names = ("in", "1", "2", "out")
        return {
            "Cell": [
                (names[source], names[target], OPERATIONS[gene])
                for (source, target), gene in zip(EDGES, genome, strict=True)
            ]
        }

    def published_table(self, fetch: Fetch, data: str = "cifar10") -> Table:
        cells = {row["file id"]: row for row in _rows(fetch, CELLS)}
        tests = {row["index"]: row["accuracy"] for row in _rows(fetch, ACCURACIES[data])}
        accuracy = {row["arch str"]: [float(tests[index])] for index, row in cells.items()}
        # The benchmark's search protocol: runs on half of CIFAR-10, validated on the other half.
        validation = {
            row["arch str"]: [float(row["validation accuracy"])] for row in cells.values()
        }
        return accuracy_table(
            "nb201",
            NB201(),
            accuracy,
            recipe="5 cells a stage, 16 channels, 200 epochs, the mean over the published seeds",
            credit=f"{BENCHMARK}; cells from "
            "github.com/Zhenhan-Huang/NASGraph-Public (Apache-2.0), accuracies from "
            "github.com/NiccoloCavagnero/FreeREA (MIT)",
            data=data,
            validation=validation if data == "cifar10" else {},
        )

    def published_runs(self, fetch: Fetch) -> list[PublishedRuns]:
        """All are trained on half of CIFAR-10, and validated on the other half."""
        short = {row["arch"]: row for row in unpickle(fetch(SHORT_RUNS).read_bytes())}
        full = {row["arch str"]: float(row["validation accuracy"]) for row in _rows(fetch, CELLS)}
        curves = {row["arch_str"]: row for row in _rows(fetch, CURVES)}

        def runs(texts: list[str], **fields: Any) -> PublishedRuns:
            return PublishedRuns(
                texts,
                seconds_per_epoch=np.array([short[text]["cost"] / 12 for text in texts]),
                timing="the benchmark's 12-epoch runs on half of CIFAR-10, on one GPU",
                parameters=np.array([_parameters(text) for text in texts]),
                **fields,
            )

        columns = {VALIDATION: "val_accs", "training accuracy (%)": "train_accs"}
        return [
            runs(
                list(short),
                epochs=(12, 200),
                metrics={VALIDATION: np.array([[short[t]["valacc"], full[t]] for t in short])},
                separate=True,
                credit=f"{BENCHMARK}; 12-epoch runs from github.com/hzf1174/RoBoT (Apache-2.0)",
            ),
            runs(
                list(curves),
                epochs=range(1, 201),
                metrics={
                    name: np.array([json.loads(row[column]) for row in curves.values()])
                    for name, column in columns.items()
                },
                separate=False,
                credit=f"{BENCHMARK}; curves from github.com/SamuelMintal/Masters_Thesis "
                "(Apache-2.0)",
            ),
        ]

    def _numbered(self, numbers: Genes) -> Genes:
        if self.numbering is None:
            raise InputError(
                "six numbers are another cell in each tool. Give the cell as text, or say whose "
                "they are: nb201.numbering=naslib, or nb201.numbering=benchmark for the edges in "
                f"the text's order and the operations {', '.join(OPERATIONS)}"
            )
        edges, operations = NUMBERINGS[self.numbering]
        return tuple(OPERATIONS.index(operations[numbers[edges.index(edge)]]) for edge in EDGES)


def _rows(fetch: Fetch, table: RemoteFile) -> list[dict[str, str]]:
    with fetch(table).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _parameters(text: str) -> int:
    """At the published size, where each convolution and its BatchNorm are in 5 cells a stage."""
    areas = [1] * text.count("conv_1x1") + [9] * text.count("conv_3x3")
    cells = sum(5 * (area * width + 2) * width for area in areas for width in (16, 32, 64))
    return PARAMETERS_OUTSIDE_CELLS + cells
