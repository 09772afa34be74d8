"""Scoring networks that the caller has built, in the caller's process."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, overload

import pandas as pd
import torch
from torch import nn

from harness import registry
from harness.adapters.models import checked_model, fresh_network
from harness.adapters.training import is_negated
from harness.contracts import InputError, PopulationProxy, Proxy, Unsupported
from harness.data.catalogue import with_named_data
from harness.data.recent import Loaded, recent
from harness.evaluate import devices
from harness.evaluate.scores import Row, rank_together
from harness.evaluate.workers.evaluator import using_kernels
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import OutputCount, place
from harness.plan.functions import own_functions
from harness.settings.models import DATA_KEYS, RunnerSettings
from harness.settings.resolving import proxies_of
from harness.settings.values import revise, validate
from harness.support.generators import borrowed_generators

CONTEXT_KEYS = ("data", "image_size", "preset", "seed", "device", "kernels")

Named = str | PurePath | Proxy | type[Proxy] | Callable[..., Any]
Network = nn.Module | Callable[[], nn.Module]
Networks = Network | Iterable[Network] | Mapping[Any, Network]


@overload
def score(network: Network, proxy: Named, /, **settings: Any) -> float: ...
@overload
def score(network: Sequence[Network], proxy: Named, /, **settings: Any) -> list[float]: ...
@overload
def score(network: Mapping[Any, Network], proxy: Named, /, **settings: Any) -> pd.DataFrame: ...
@overload
def score(network: Networks, proxy: list[Named], /, **settings: Any) -> pd.DataFrame: ...
def score(
    network: Networks, proxy: Named | list[Named], /, **settings: Any
) -> float | list[float] | pd.DataFrame:
    """Score a copy of a network as it is, weights included, or of each in a list or a dictionary.

    The keywords are `data`, `image_size`, `preset`, `seed`, `device`, `kernels` and the proxies'
    own settings. `mirror`, `loss` and `metric` describe the task, unless a proxy has a setting of
    that name. A proxy may be the path of a predictor that `calibrate` saved. One with checkpoints
    gives its last. Higher is always better.

    A dictionary of networks or a list of proxies gives a DataFrame, with NaN where there is no
    score, and why in `attrs["reasons"][proxy][network]`. The other forms raise `Unsupported`, or
    `RuntimeError` on a failure.
    """
    if isinstance(proxy, str) and "," in proxy and not Path(proxy).is_file():  # as `run` takes them
        proxy = [word.strip() for word in proxy.split(",")]
    is_list = isinstance(proxy, list | tuple)
    listed = list(proxy) if isinstance(proxy, list | tuple) else [proxy]
    shared = {key: settings.pop(key) for key in CONTEXT_KEYS if key in settings}
    context = validate(RunnerSettings, with_named_data(shared))
    networks = _networks(network)
    proxies, task = proxies_of(listed, context.preset, settings, DATA_KEYS)
    context = revise(context, **task)
    wants_table = is_list or isinstance(network, Mapping)
    if len(proxies) > 1 and not wants_table:
        raise InputError(
            f"{proxy} is a family. Put it in a list, or choose one of {', '.join(proxies)}"
        )
    ranks = any(isinstance(each, PopulationProxy) for each in proxies.values())
    if ranks and not wants_table and len(networks) < 2:
        raise InputError("this proxy ranks networks against each other: pass a list of several")
    device = torch.device(devices.matching(context.device)[0])
    with torch.inference_mode(False):
        functions = own_functions(context.loss, context.metric)
        loaded = recent(context.data, context.image_size, device, context.mirror, functions)
    columns = {
        label: _column(each, networks, loaded, context, wants_table)
        for label, each in proxies.items()
    }
    _warn_of_outputs(columns, loaded.data.classes)
    _pass_on_warnings(columns)
    if wants_table:
        return _table(columns, list(networks))
    values = [_value(row) for rows in columns.values() for row in rows.values()]
    return values[0] if callable(network) else values


def _networks(given: Any) -> dict[Any, Any]:
    """By name, or else by position."""
    if callable(given):
        return {0: checked_model(getattr(given, "__name__", 0), given)}
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | torch.Tensor):
        raise InputError(
            "score takes a torch.nn.Module first, or a list or a dictionary of them, and not a "
            f"{type(given).__name__}"
        )
    pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
    return {name: checked_model(name, each) for name, each in pairs}


def _column(
    proxy: Proxy, networks: dict[Any, Any], loaded: Loaded, context: RunnerSettings, goes_on: bool
) -> dict[Any, Row]:
    """One proxy's row for each network. Unless it `goes_on`, the first without a score raises."""
    rows = {}
    for name, network in networks.items():
        rows[name] = _row(proxy, network, loaded, context)
        if not goes_on:
            _value(rows[name])
    if isinstance(proxy, PopulationProxy):
        scored = [row for row in rows.values() if row["status"] == "ok"]
        if len(scored) == 1:
            cause = "it ranks networks against each other, and has only one"
            scored[0] |= {"score": None, "status": "unsupported", "cause": cause}
        rank_together(proxy, scored)
    return rows


def _row(proxy: Proxy, network: Any, loaded: Loaded, context: RunnerSettings) -> Row:
    device = loaded.data.device

    def build(as_built: bool = False, **_: Any) -> nn.Module:
        fresh = fresh_network(network)
        return fresh.to(device) if as_built else place(fresh, loaded.data)

    counted = OutputCount(build, loaded.data)
    with (
        borrowed_generators(context.seed, [device] if device.type == "cuda" else []),
        torch.inference_mode(False),
        torch.enable_grad(),
        using_kernels(context.kernels),
    ):
        is_trusted = registry.is_built_in(type(proxy))
        data = loaded.data if is_trusted else loaded.scratch.refresh(loaded.data)
        row = dict(measure(proxy, counted, data, context.seed, gauged=False).measurements[-1])
    if is_negated(proxy) and row["score"]:
        row["score"] = -row["score"]
    return row | {"other_outputs": counted.mismatch if row["status"] == "ok" else None}


def _warn_of_outputs(columns: dict[str, dict[Any, Row]], expected: int) -> None:
    counts = (row["other_outputs"] for rows in columns.values() for row in rows.values())
    if count := next(filter(None, counts), None):
        message = (
            f"a network's outputs number {count:,}, and the data's classes or targets "
            f"{expected:,}. It is scored as it is, and the size of a head changes most scores."
        )
        warnings.warn(message, stacklevel=3)


def _pass_on_warnings(columns: dict[str, dict[Any, Row]]) -> None:
    for label, rows in columns.items():
        for name, row in rows.items():
            if row["warning"]:
                message = f"Doubt the score of {label} for network {name!r}: {row['warning']}."
                warnings.warn(message, stacklevel=3)


def _value(row: Row) -> float:
    if row["score"] is None:
        raise (Unsupported if row["status"] == "unsupported" else RuntimeError)(row["cause"])
    return float(row["score"])


def _table(columns: dict[str, dict[Any, Row]], names: list[Any]) -> pd.DataFrame:
    scores = {label: [row["score"] for row in rows.values()] for label, rows in columns.items()}
    table = pd.DataFrame(scores, index=names, dtype=float)
    table.attrs["reasons"] = reasons = {}
    for label, rows in columns.items():
        if causes := {name: row["cause"] for name, row in rows.items() if row["score"] is None}:
            reasons[label] = causes
        if failed := [name for name, row in rows.items() if row["status"] == "failed"]:
            message = f"{label} failed on {len(failed)} of {len(rows)} networks. The first: "
            warnings.warn(message + causes[failed[0]], RuntimeWarning, stacklevel=3)
    return table
