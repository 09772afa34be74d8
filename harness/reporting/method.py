"""The glossary and the method of a study's report."""

from collections.abc import Mapping

import pandas as pd

from harness.contracts import Table
from harness.evaluate.devices import distinct
from harness.plan.model import Plan, SpacePlan

GLOSSARY = {
    "Architecture": "One design of a network. A space is a set of designs to choose from.",
    "Proxy": "A quick score that stands in for training a network in full.",
    "Ground truth": "How good each network really is, usually its accuracy after full training.",
    "Fidelity": "How well a proxy's ranking agrees with the ranking by ground truth.",
    "Spearman, Kendall": (
        "Two measures of that agreement: 1 is the same order, 0 is no relation, and -1 is the "
        "reverse order. Kendall's is usually the smaller."
    ),
    "95% interval": (
        "The range in brackets. It shows how far a figure might be from the one for the whole "
        "space. More architectures make it narrower."
    ),
    "Best bet": (
        "The proxy with the highest positive correlation, after a deduction for luck that is "
        "larger where fewer architectures were scored."
    ),
    "Beats chance": "Luck would seldom give any of these proxies so high a correlation.",
    "Beats size": (
        "The proxy is shown to rank better than counting parameters (params) or multiply-adds "
        "(flops), which costs almost nothing."
    ),
    "Seed": (
        "The start of a run's random numbers. Training one design with two seeds gives two "
        "accuracies, and no proxy can predict that noise."
    ),
    "p-value": "How often luck alone would give a result at least this strong.",
    "Cost": "The time to score one architecture.",
    "name@2": "A training proxy's score at a checkpoint, here after 2 epochs.",
}

STATISTICS = {
    "Correlations": (
        "Spearman and Kendall's tau-b, with their sign. With repeats, the statistic is computed "
        "for each repeat and then averaged, so that it describes a single evaluation."
    ),
    "Intervals": (
        "95%, from a bootstrap over architectures, or over whole lineages where they are related. "
        "Correlations use a Student interval on Fisher's z scale. Each evaluation has a seed of "
        "its own, so they cover the luck of a proxy's seeds. The ground truth is taken as given."
    ),
    "Verdict": (
        "Beating chance is a two-sided max-T test at 5%, over all of a space's proxies at once. "
        "Comparisons are paired on the architectures that both proxies scored, and rest on wider "
        "(Bonferroni) intervals."
    ),
    "Gain over size": (
        "Spearman minus that of the better of params and flops, on the same architectures and "
        "the same resamples."
    ),
    "Noise in the truth": (
        "The most that a perfect proxy could reach is the square root of the reliability of the "
        "mean over seeds, by the Spearman-Brown formula."
    ),
}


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
    if plan.truth.kind == "train":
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
