"""The store's earlier formats.

Format 1 may lack the tables of setups, and may hold two kinds of wrong result whose keys still
stand: those from before the harness corrected torch's CUDA gradient of a padded average pool
(github.com/pytorch/pytorch/issues/188344), and scores of a gradient that is only rounding error.
"""

import json
import re
import sqlite3
from typing import Any

from harness.support.console import log
from harness.support.text import count

FIRST_RIGHT_TORCH = (2, 14)
CORRECTED = ", pooling checked"
"""Ends the software of each GPU result that was computed with the correction."""

# Facts about the results that were stored before it, so no new plug-in belongs here.
WITHOUT_GRADIENTS = {"params", "flops", "structure", "latency", "proxies.latency:Latency", "rwe"}
WITHOUT_GRADIENTS |= {"l2_norm", "nwot", "swap", "zen", "meco", "near"}
WITHOUT_PADDED_POOLS = {"macro", "deepneat", "nbmacro", "nb101", "mnasnet"}
OF_THE_JACOBIAN = {"jacov", "epe_nas", "combined"}
"""A learnt predictor may have either of the others as a part."""

FROM_FORMAT_1 = (
    """CREATE TABLE IF NOT EXISTS setups
    (id TEXT PRIMARY KEY, data TEXT, space_settings TEXT, proxy_settings TEXT)""",
    """CREATE TABLE IF NOT EXISTS result_setups
    (key TEXT PRIMARY KEY, setup TEXT NOT NULL) WITHOUT ROWID""",
    "CREATE TABLE withdrawn AS SELECT * FROM results WHERE is_withdrawn(space, proxy, outcome)",
    "DELETE FROM results WHERE key IN (SELECT key FROM withdrawn)",
    "PRAGMA user_version = 2",
)


def upgrade_store(database: sqlite3.Connection) -> None:
    """Bring a store to today's format, wholly or not at all. No result is deleted."""
    database.create_function("is_withdrawn", 3, _is_withdrawn)
    with database:
        database.execute("BEGIN IMMEDIATE")
        if database.execute("PRAGMA user_version").fetchone() != (1,):
            return  # another command has upgraded it meanwhile
        for statement in FROM_FORMAT_1:
            database.execute(statement)
        (withdrawn,) = database.execute("SELECT count(*) FROM withdrawn").fetchone()
    if withdrawn:
        log(
            f"Setting aside {count(withdrawn, 'stored result')} that may rest on a wrong gradient: "
            "a GPU's before torch 2.14, or rounding error. A study computes these again."
        )


def may_be_wrong(hardware: str, software: str) -> bool:
    """Whether a gradient that was computed there may have had the fault."""
    is_cpu = not hardware or re.search(r", \d+ threads?\b", hardware)
    if is_cpu or software.endswith(CORRECTED):
        return False
    # A nightly build, such as 2.14.0.dev1 or 2.14.0a0, may be older than its release's fix.
    version = re.search(r"torch (\d+)\.(\d+)\.\d+(\.dev|a)?", software)
    if version is None:
        return True
    release = int(version[1]), int(version[2])
    return release <= FIRST_RIGHT_TORCH if version[3] else release < FIRST_RIGHT_TORCH


def _is_withdrawn(space: str, proxy: str, text: str) -> bool:
    try:
        outcome = json.loads(text)
        if proxy in OF_THE_JACOBIAN and _may_be_rounding_error(space, outcome["measurements"][-1]):
            return True
        if proxy in WITHOUT_GRADIENTS or space in WITHOUT_PADDED_POOLS:
            return False
        return may_be_wrong(outcome.get("hardware", ""), outcome.get("software", ""))
    except (ValueError, AttributeError, TypeError, LookupError):
        return False  # a damaged result stays, for `store remove`


def _may_be_rounding_error(space: str, measurement: dict[str, Any]) -> bool:
    """The first release didn't test for a gradient that cancels, and the next missed deep cells."""
    if "warning" not in measurement or space in ("nasnet", "darts"):
        return True
    return "their gradient is rounding error" in measurement["warning"]
