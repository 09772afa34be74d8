"""What a report's terms mean, and how its statistics are made."""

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
        "The proxy with the highest correlation, after a deduction for luck that is larger where "
        "fewer architectures were scored."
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
        "Correlations use a Student interval on Fisher's z scale. The ground truth is taken as "
        "given."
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
