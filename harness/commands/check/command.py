"""`check`: recompute a baseline study, and fail if a proxy's fidelity has dropped."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import analyse
from harness.commands.check import gate
from harness.commands.settings import FROZEN_KEYS, CheckSettings
from harness.contracts import InputError
from harness.experiment.lifecycle import Experiment
from harness.experiment.study import gather_evidence, requests_of
from harness.plan.folder import check_writable
from harness.plan.model import Plan, SpacePlan, study_file
from harness.plan.truth import load_table, trained_table_name
from harness.registry import BASELINES
from harness.settings.sources import VARY, flatten
from harness.support.files import write_whole

REPORT = "check.md"


@dataclass(frozen=True)
class CheckResult:
    """The gate's verdict, a row for each space and proxy, and both as Markdown."""

    passed: bool
    table: pd.DataFrame
    markdown: str


def check(folder: str | Path, /, **keys: Any) -> CheckResult:
    """Gate the current code, with any changed settings, against the study in `folder`."""
    file = study_file(folder)
    if frozen := [key for key in keys if key.lower() in FROZEN_KEYS]:
        raise InputError(f"{frozen[0]}= is frozen in the baseline. Use `run` to make a new one.")
    baseline, before = Plan.load(file), _fidelity(file.parent / "fidelity.csv")
    pinned = _with_truth(baseline, file.parent)
    # Every score is fresh, and references that the baseline trained are frozen as a table.
    keys = flatten(_replayed(baseline)) | flatten(keys) | {"truth": "table", "store": ":memory:"}
    with Experiment(CheckSettings, None, keys, pinned) as experiment:
        settings, config = experiment.settings, experiment.config
        if "all" not in settings.spaces and (new := config.spaces.keys() - pinned.keys()):
            raise InputError(f"the baseline has no space {min(new)}")
        if settings.out:
            _check_destination(settings.out / REPORT)
        spaces = {name: space for name, space in config.spaces.items() if name in pinned}
        experiment.config = replace(config, spaces=spaces)
        plan = experiment.plan()
        pairs = _pairs(baseline, plan)

        def judge(plan: Plan) -> tuple[pd.DataFrame, Evidence]:
            experiment.runner.evaluate(requests_of(plan, experiment.config))
            found = gather_evidence(plan, experiment.runner.store, config.proxies)
            table = gate.compare(before, analyse(found), found.scores, pairs, settings.tolerance)
            return table, found

        table, evidence = judge(plan)
        may_be_luck = settings.tolerance is None and not table.passed.all()
        if may_be_luck and not evidence.crashed and len(plan.seeds) < gate.SEEDS:
            again, evidence = judge(_with_more_seeds(plan, table))
            table = pd.concat([again, table]).drop_duplicates(["space", "proxy"], ignore_index=True)

    own = {label for label in pairs if label not in BASELINES} or set(pairs)
    if not own & set(table.proxy):
        raise InputError("the baseline has no correlation for these proxies, so nothing can fail")
    passed = bool(table.passed.all()) and not evidence.crashed
    notes = list(_notes(baseline, plan, table, evidence.crashed, before))
    result = CheckResult(passed, table, gate.markdown(passed, table, evidence.setting, notes))
    if settings.out:
        write_whole(settings.out / REPORT, result.markdown.encode())
    return result


def present(result: CheckResult) -> int:
    """Print the result, and return the exit status."""
    print(result.markdown, end="")
    return int(not result.passed)


def _check_destination(file: Path) -> None:
    check_writable(file.parent)
    if file.exists() and not file.read_bytes().startswith(gate.TITLE.encode()):
        raise InputError(f"{file} was not written by `check`. Choose another out=.")


def _replayed(baseline: Plan) -> dict[str, Any]:
    """The baseline's keys without the proxies' defaults, so that a changed default is gated."""
    keys = {
        k: v
        for k, v in baseline.settings.items()
        if not isinstance(v, dict) and k not in ("budget", "versus", "lower_is_better", "published")
    }
    chosen = baseline.given | {space: baseline.settings[space] for space in baseline.spaces}
    for name, fields in chosen.items():
        keys |= {f"{name}.{field}": baseline.settings[name][field] for field in fields}
    names = [proxy.identity.name for proxy in baseline.proxies.values()]
    keys[VARY] = baseline.settings.get(VARY, {})
    return keys | {"proxies": names, "spaces": list(baseline.spaces)}


def _fidelity(path: Path) -> pd.DataFrame:
    levels = ["score_mean", "score_sd"]  # which an earlier release didn't write
    numbers = dict.fromkeys(["n", "spearman", "spearman_sd", "repeats", "missing", *levels], float)
    try:
        rows = pd.read_csv(path)
        rows = rows.reindex(columns=rows.columns.union(levels))
        rows = rows[["space", "proxy", *numbers]].astype(numbers)
    except (OSError, ValueError, KeyError):
        raise InputError(f"{path} is missing or changed. Run the baseline study again.") from None
    if rows.missing.any():
        raise InputError(f"the baseline in {path.parent} is partial. Finish it with `run` first.")
    if rows.spearman.isna().all():
        raise InputError(f"the baseline in {path.parent} has no correlations to keep")
    return rows.astype({"n": int})


def _with_truth(baseline: Plan, folder: Path) -> dict[str, SpacePlan]:
    if baseline.reference is None:
        return baseline.spaces
    return {
        name: space.model_copy(update={"table": load_table(folder / trained_table_name(name))})
        for name, space in baseline.spaces.items()
    }


def _pairs(baseline: Plan, plan: Plan) -> dict[str, str]:
    """Each row to gate, and the baseline's row that it has to match."""
    old, new = (
        [name for name in each.proxies if name not in BASELINES] for each in (baseline, plan)
    )
    if old and not new:
        raise InputError(f"sizes alone would leave {', '.join(old)} ungated. Name one in proxies=.")
    # A lone proxy may stand in for the baseline's lone proxy.
    counterpart = {new[0]: old[0]} if len(old) == len(new) == 1 else {}
    pairs: dict[str, str] = {}
    for name, proxy in plan.proxies.items():
        if (own := baseline.proxies.get(counterpart.get(name, name))) is None:
            raise InputError(f"the baseline has no proxy {name}. It has {', '.join(old)}.")
        labels, known = proxy.labels(), own.labels()
        pairs |= {label: label for label in labels if label in known} | {labels[-1]: known[-1]}
    return pairs


def _with_more_seeds(plan: Plan, table: pd.DataFrame) -> Plan:
    """Only what has failed so far, with the sizes that every study needs."""
    failed = table[~table.passed]
    proxies = {
        name: proxy
        for name, proxy in plan.proxies.items()
        if name in BASELINES or failed.proxy.isin(proxy.labels()).any()
    }
    seeds = list(range(plan.seeds[0], plan.seeds[0] + gate.SEEDS))
    return plan.model_copy(update={"proxies": proxies, "seeds": seeds})


def _notes(
    baseline: Plan, plan: Plan, table: pd.DataFrame, crashed: int, before: pd.DataFrame
) -> Iterator[str]:
    if crashed:
        yield f"{crashed:,} evaluations crashed, which fails the gate."
    if before.score_mean.isna().all():
        yield "The baseline has no mean scores, so only its correlations count. `report` adds them."
    labels = (label for proxy in plan.proxies.values() for label in proxy.labels())
    if skipped := [label for label in labels if label not in set(table.proxy)]:
        yield f"Not gated, for lack of a correlation in the baseline: {', '.join(skipped)}."
    weak = table.proxy[(table.baseline <= table.tolerance) & ~table.proxy.isin(BASELINES)]
    if len(weak):
        yield f"Too weak in the baseline to tell from chance: {', '.join(dict.fromkeys(weak))}."
    if plan.data.fingerprint != baseline.data.fingerprint:
        yield f"The data differs from the baseline's, which was {baseline.data.name}."
