"""Do RWE's tuned settings carry over? The keys are those of `run`, as in `spaces=darts`."""

import sys
from tempfile import TemporaryDirectory

import pandas as pd

import harness
from harness.analyse.fidelity import difference
from harness.render.text import duration, estimate
from harness.settings.sources import split_arguments

VERSIONS = {
    "published": {"head": "sgd", "layers": 5, "channels": 10, "images": 2560, "ridge": 0.1},
    "tuned": {"head": "leave-one-out", "layers": 7, "channels": 20, "images": 973, "ridge": 0.8},
}


def main(words: list[str]) -> None:
    """Print a Markdown row for each space."""
    keys, results = split_arguments(words)[1], {}
    for name, settings in VERSIONS.items():
        with TemporaryDirectory() as out:
            results[name] = harness.run(proxies="rwe", rwe=settings, out=out, **keys)
    scores = pd.concat(
        result.scores.query("proxy == 'rwe'").assign(proxy=name) for name, result in results.items()
    )
    print("| Space | n | Published method | Tuned | Paired difference |\n" + "| --- " * 5 + "|")
    for space, own in scores.groupby("space"):
        cells = []
        for result in results.values():
            row = result.fidelity.set_index(["space", "proxy"]).loc[space, "rwe"]
            rho = estimate(row.spearman, row.spearman_low, row.spearman_high)
            cells.append(f"{rho}, {duration(row.seconds)}")
        gain = estimate(*difference(own, "tuned", "published", 0), "+z.2f")
        print(f"| `{space}` | {row.n} | {' | '.join(cells)} | {gain} |")


if __name__ == "__main__":
    main(sys.argv[1:])
