"""The facts in the method section of a study's report."""

from collections.abc import Mapping

import pandas as pd

from harness.contracts import Table
from harness.evaluate.devices import distinct
from harness.plan.model import Plan, SpacePlan


def method_of(
    plan: Plan, scores: pd.DataFrame, spaces: Mapping[str, SpacePlan], tables: Mapping[str, Table]
) -> dict[str, dict[str, str]]:
    """Heading, then label, then text. `spaces` and `tables` go by the report's headings."""
    return {
        "Study": _study_facts(plan, scores),
        **{
            f"Space {heading}": _space_facts(plan, space, tables.get(heading))
            for heading, space in spaces.items()
        },
        "Proxy settings": {name: proxy.identity.summary() for name, proxy in plan.proxies.items()},
    }


def _study_facts(plan: Plan, scores: pd.DataFrame) -> dict[str, str]:
    data = plan.data
    examples = f"Proxies may train on {data.train:,} and validate on {data.valid:,}."
    if plan.reference:
        examples += (
            f" The references train on all of those, and are tested on {data.test:,} others."
        )
    return {
        "Data": f"{data.description} (fingerprint {data.fingerprint})",
        "Examples": examples,
        "Preset": plan.settings["preset"],
        "Proxy seeds": ", ".join(map(str, plan.seeds)),
        "Cost": (
            "Wall time of one evaluation on one worker, including building the network. On Linux, "
            "time lost to other programs on the CPU is left out."
        ),
        "Hardware": "; ".join(distinct(scores.hardware)),
        "Software": "; ".join(sorted(set(scores.software) - {""})),
    }


def _space_facts(plan: Plan, space: SpacePlan, table: Table | None) -> dict[str, str]:
    facts = {
        "Settings": space.identity.summary(),
        "Architectures": space.sample,
    }
    if space.counts:
        sizes = ", ".join(f"{label} {count:,}" for label, count in space.counts.items())
        facts["Smaller samples"] = f"Slower proxies score only the first architectures: {sizes}."
    if table is None:
        return facts | {"Ground truth": "none"}
    facts |= {
        "Ground truth": table.metric + (f" on {table.data}" if table.data else ""),
        "Recipe": table.recipe,
        "Credit": table.credit,
        "Rebuilt by": "" if plan.reference and not plan.keys else table.command,
    }
    return {label: text for label, text in facts.items() if text}
