"""MkDocs hooks. The site has the repository's layout, and references that are written from code."""

from collections.abc import Iterable, Iterator, Sequence
from inspect import signature
from pathlib import Path

import pandas as pd
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import harness
from harness.commands.index import COMMANDS
from harness.settings.values import format_value
from harness.support.text import markdown

ROOT = Path(__file__).parent.parent
CONTENTS = (
    *("*.md", "LICENSE", "CITATION.cff", "docs/**/*.md", "examples/*.py"),
    *("reports/**/*.md", "reports/**/*.svg"),
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """With the README and the reports beside the manual, the same links work on GitHub."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for each in CONTENTS for path in ROOT.glob(each)]
    written = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    references = {"keys": keys(), "settings": settings(), "python": python()}
    generated = [
        File.generated(config, f"reference/{name}.md", content="\n\n".join(parts))
        for name, parts in references.items()
    ]
    return Files([*theme, *written, *generated])


def on_page_markdown(text: str, **_: object) -> str:
    """GitHub reads the Markdown inside a report's folds, and MkDocs has to be told to."""
    return text.replace("<details>", "<details markdown>")


def keys() -> Iterator[str]:
    """Each command's keys, as `--help` lists them."""
    yield "# Commands and their keys"
    for name, command in COMMANDS.items():
        yield from (f"## `{name}`", f"{command.summary}.")
        yield f"```sh\npython -m harness {name} {command.arguments}\n```"
        rows = [
            (key, format_value(field.default), field.description or "")
            for key, field in command.fields()
        ]
        yield _table(["Key", "Default", "Meaning"], rows)


def settings() -> Iterator[str]:
    """Each plug-in's settings, as `list` prints them."""
    yield "# Plug-ins and their settings"
    catalogue: pd.DataFrame = harness.catalogue().query("kind not in ('command', 'data')")
    for (kind, name, summary), own in catalogue.groupby(["kind", "name", "summary"], sort=False):
        yield from (f"## The {kind} `{name}`", markdown(summary))
        rows = own[own.setting != ""][["setting", "quick", "paper", "description"]]
        yield _table(["Setting", "Quick", "Paper", "Meaning"], rows.to_numpy().tolist())


def python() -> Iterator[str]:
    """The public objects and the commands' results, which mkdocstrings describes."""
    yield "# Python objects"
    public = {name: getattr(harness, name) for name in harness.__all__}
    results = [signature(public[name]).return_annotation for name in COMMANDS if name in public]
    homes = {each.__name__: each.__module__ for each in (*public.values(), *results)}
    for name, home in homes.items():
        if home not in ("harness.contracts", "builtins"):
            yield f"::: {'harness' if name in COMMANDS else home}.{name}"
    yield from ("::: harness.contracts", "::: harness.testing")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = [[f"`{name}`", *map(markdown, others)] for name, *others in rows]
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
