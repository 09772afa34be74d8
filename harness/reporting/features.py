"""A report's section on the features that a predictor has learnt from."""

from collections.abc import Iterator, Sequence

from harness.calibration.learning import TellingFeature
from harness.render.document import Block, Cell, Heading, Paragraph, Table


def what_matters(
    features: Sequence[TellingFeature], architectures: int, is_random: bool = True
) -> Iterator[Block]:
    """The strongest feature in a sentence, and the leading ones in a table.

    The intervals hold only for a random sample.
    """
    if not features:
        return
    yield Heading("Which features matter")
    yield Paragraph(
        f"Among these {architectures:,} trained architectures, the clearest sign of a good "
        f"network is {features[0].words}: the {_side(features[0])}, the better."
    )
    rows: list[list[str | Cell]] = [
        [
            each.words[0].upper() + each.words[1:],
            _side(each),
            Cell.estimate(each._asdict(), "spearman") if is_random else Cell.number(each.spearman),
        ]
        for each in features
    ]
    reach = (
        ", with 95% intervals that hold for all features at once"
        if is_random
        else ". The picks are not a random sample, so there is no interval"
    )
    yield Table(
        ["Feature", "Better when", "Spearman"],
        rows,
        f"Each feature's own correlation with the ground truth{reach}. These features are the "
        "strongest of many, so expect lower correlations on other architectures. Near copies are "
        "left out, and a correlation doesn't show a cause.",
    )


def _side(feature: TellingFeature) -> str:
    return "higher" if feature.spearman > 0 else "lower"
