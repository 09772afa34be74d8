"""Where a plan's architectures and ground truth came from, which decides how a study can grow."""

import shlex

from harness.analyse.evidence import Origin
from harness.plan.model import Plan, SpacePlan
from harness.plan.sample import is_file
from harness.registry import REFERENCE
from harness.settings.config import RUN, SIZE
from harness.settings.sources import split_arguments
from harness.settings.values import format_value


def arguments_of(command: str) -> tuple[str | None, dict[str, str]]:
    """A `run` command's study file, if it has one, and its keys."""
    return split_arguments(shlex.split(command.removeprefix(RUN)))


def origin_of(plan: Plan, space: SpacePlan) -> Origin:
    """The origin of one of its spaces."""
    settings, name = plan.settings, space.identity.name
    truth, listed, skip = plan.truth, settings["architectures"], settings.get("skip", 0)
    recipe = _recipe(plan, name, space.table.command) if space.table else {}
    return Origin(
        space=name,
        truth_file=truth.text if truth.kind == "file" else "",
        list_file=listed if is_file(listed) else "",
        skip=skip,
        table_rows=skip + space.available if space.available else 0,
        trains=plan.reference is not None,
        seeds=int(recipe.get("truth_repeats", settings["truth_repeats"])),
        recipe=recipe,
        proxy_names={label: proxy.identity.name for label, proxy in plan.proxies.items()},
    )


def _recipe(plan: Plan, name: str, table_command: str) -> dict[str, str]:
    """The keys of a table's command that make this study train as the table was trained."""
    if not table_command.startswith(RUN):
        return {}
    recipe, chosen = {}, plan.keys
    for key, value in arguments_of(table_command)[1].items():
        owner, _, setting = key.rpartition(".")
        current = format_value(plan.settings.get(owner, {}).get(setting, value))
        if owner == name:
            # The study already has the table's size, unless the user chose another.
            recipe[key] = current if setting in SIZE or key in chosen else value
        elif key == "truth_repeats" or (owner == REFERENCE and value != current):
            recipe[key] = value
    return recipe
