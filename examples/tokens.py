"""Which proxy ranks small language models? The text is Python's own help, so it works offline."""

from pydoc_data.topics import topics

import numpy as np
import torch
from torch import nn

import harness

VOCABULARY, LENGTH = 128, 32


def text(rows=9000):
    """Rows of ASCII codes. Where `y` repeats `x`, each position's label is the next token."""
    # Many paragraphs are in several topics, and a copy in the test rows would be no test.
    paragraphs = (
        " ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n")
    )
    codes = list(" ".join(dict.fromkeys(paragraphs)).encode("ascii", "ignore"))
    x = np.reshape(codes[: len(codes) // LENGTH * LENGTH], (-1, LENGTH))[:rows]
    train, test = np.split(x, [len(x) * 5 // 6])
    return train, train, test, test


class LanguageModel(nn.Module):
    def __init__(self, depth, width, heads, expansion):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(LENGTH, width)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, expansion * width, **options)
            for _ in range(depth)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False)
        self.tokens.weight = self.head.weight
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, ids):
        features = self.tokens(ids) + self.positions.weight
        later = torch.ones(LENGTH, LENGTH, dtype=torch.bool, device=ids.device).triu(1)
        for layer in self.layers:
            features = layer(features, later, is_causal=True)
        return self.head(self.norm(features))


def language_model(trial):
    return LanguageModel(
        trial.suggest_int("depth", 1, 3),
        trial.suggest_int("width", 8, 48, step=8),
        trial.suggest_categorical("heads", [1, 2, 4]),
        trial.suggest_categorical("expansion", [1, 2, 4]),
    )


def study(**changes):
    adamw = {"optimizer": "adamw", "rate": 0.01, "batch": 32}
    settings = {
        "spaces": language_model,
        "data": text(),
        "metric": "loss",
        "proxies": "rwe,low-fidelity,synflow,snip,nwot",
        "truth": "train",
        "truth_repeats": 1,
        "architectures": 16,
        "reference": adamw | {"epochs": 2},
        "low-fidelity": adamw | {"epochs": 1},
        "rwe": {"images": 640, "positions": 10_240},
    }
    return harness.run(**settings | changes)


if __name__ == "__main__":
    print(*study().verdict, sep="\n")
