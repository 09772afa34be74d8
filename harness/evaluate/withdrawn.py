"""Stored results that may rest on the wrong gradient that `workers.pooling` now corrects."""

from harness.support.text import count


def explanation(results: int) -> str:
    """Why so many results are not used."""
    return (
        f"Ignoring {count(results, 'stored result')} from a GPU with torch 2.13 or older, whose "
        "gradient of a padded average pool was wrong. The harness now corrects it."
    )
