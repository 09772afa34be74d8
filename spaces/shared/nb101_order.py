"""The order of NAS-Bench-101's rows, which is that of its graph hashes."""

import hashlib
from collections.abc import Sequence
from functools import cache
from itertools import product

import numba
import numpy as np
from numpy.typing import NDArray

from spaces.shared.derived import with_progress
from spaces.shared.nb101_graph import (
    MAX_VERTICES,
    OPERATIONS,
    CellGraph,
    Wiring,
    canonical,
    lowest_numberings,
    template,
    wirings,
)

INPUT_LABEL, OUTPUT_LABEL = -1, -2

# The constants of MD5 (RFC 1321).
_START = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476], np.uint32)
_SINES = (np.abs(np.sin(np.arange(1, 65))) * 2**32).astype(np.uint32)
_SHIFTS = np.array([[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]], np.uint32)
_WORDS = (np.outer([1, 5, 3, 7], np.arange(16)) + np.array([[0], [1], [5], [0]])) % 16
"""The word of a block that each step of each round adds."""

Hashes = NDArray[np.bytes_]


def ordered_texts() -> list[str]:
    """The canonical text of every network, by row."""
    every = (edges for size in range(2, MAX_VERTICES + 1) for edges in wirings(size))
    distinct = [edges for edges in every if lowest_numberings(edges)[0] == edges]
    texts: list[str] = []
    hashes = []
    for edges in with_progress(distinct, "Working out the order of NAS-Bench-101's rows, once"):
        labellings, text = _distinct_labellings(edges), template(edges)
        texts += [text.format(*(OPERATIONS[label] for label in each)) for each in labellings]
        hashes.append(graph_hashes(edges, labellings))
    return [texts[row] for row in np.concatenate(hashes).argsort().tolist()]


def graph_hashes(edges: Wiring, labellings: Sequence[tuple[int, ...]]) -> Hashes:
    """The benchmark's hash of the graph with these edges, under each labelling."""
    cell = CellGraph(labellings[0], edges)
    links = [(cell.sources(vertex), cell.targets(vertex)) for vertex in range(cell.output + 1)]
    labels = zip(*((INPUT_LABEL, *each, OUTPUT_LABEL) for each in labellings), strict=True)
    hashes = np.column_stack(
        [
            np.array([_first_hash(len(targets), len(sources), label) for label in own], "S32")
            for (sources, targets), own in zip(links, labels, strict=True)
        ]
    )
    for _ in links:
        hashes = np.column_stack(
            [
                _joined_hash(
                    np.sort(hashes[:, sources]), b"|", np.sort(hashes[:, targets]), b"|", own
                )
                for (sources, targets), own in zip(links, hashes.T, strict=True)
            ]
        )
    # The last message is Python's text for a sorted list of strings.
    first, *rest = np.sort(hashes).T
    return _joined_hash(b"['", first, *(part for own in rest for part in (b"', '", own)), b"']")


def _distinct_labellings(edges: Wiring) -> list[tuple[int, ...]]:
    orders = lowest_numberings(edges)[1]
    every = product(range(len(OPERATIONS)), repeat=len(orders[0]))
    if len(orders) == 1:
        return list(every)
    return [labels for labels in every if canonical(CellGraph(labels, edges)).labels == labels]


@cache
def _first_hash(out_degree: int, in_degree: int, label: int) -> str:
    message = str((out_degree, in_degree, label)).encode()
    return hashlib.md5(message, usedforsecurity=False).hexdigest()


def _joined_hash(*parts: Hashes | bytes) -> Hashes:
    """For each labelling, the hash of its parts end to end. Plain bytes are the same for all."""
    count = next(len(part) for part in parts if not isinstance(part, bytes))
    pieces = [part * count if isinstance(part, bytes) else part.tobytes() for part in parts]
    columns = [np.frombuffer(piece, np.uint8).reshape(count, -1) for piece in pieces if piece]
    return hex_digests(np.concatenate(columns, axis=1))


def hex_digests(messages: NDArray[np.uint8]) -> Hashes:
    """Each row's MD5 digest. The order takes 24 million, so they are computed many at once."""
    count, length = messages.shape
    padding = b"\x80" + bytes((55 - length) % 64) + (8 * length).to_bytes(8, "little")
    padded = np.empty((count, length + len(padding)), np.uint8)
    padded[:, :length], padded[:, length:] = messages, np.frombuffer(padding, np.uint8)
    state = np.repeat(_START[:, None], count, axis=1)
    for block in np.ascontiguousarray(padded.view("<u4").T, np.uint32).reshape(-1, 16, count):
        state += _mixed(state.copy(), block)
    return np.frombuffer(state.T.astype("<u4").tobytes().hex().encode(), "S32")


@numba.njit(error_model="numpy")
def _mixed(state: NDArray[np.uint32], block: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The 64 steps on one block. Messages lie side by side, so the inner loop is vectorised."""
    for step in range(64):
        stage = step // 16
        a, b, c, d = (
            state[-step % 4],
            state[(1 - step) % 4],
            state[(2 - step) % 4],
            state[(3 - step) % 4],
        )
        word, sine, shift = block[_WORDS[stage, step % 16]], _SINES[step], _SHIFTS[stage, step % 4]
        for i in range(len(word)):
            if stage == 0:
                mix = (b[i] & c[i]) | (~b[i] & d[i])
            elif stage == 1:
                mix = (d[i] & b[i]) | (~d[i] & c[i])
            elif stage == 2:
                mix = b[i] ^ c[i] ^ d[i]
            else:
                mix = c[i] ^ (b[i] | ~d[i])
            total = np.uint32(a[i] + mix + sine + word[i])
            a[i] = b[i] + np.uint32(total << shift | total >> np.uint32(32 - shift))
    return state
