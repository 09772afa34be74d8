"""Names beside the points of a plot, without covering each other."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation

from harness.analyse.resampling import Floats
from harness.render.style import GREY, fix_layout

# Distances are in points. A name stands next to its point if it can, and else on a line.
_MARKER = 3.2
_PADDING = np.array([1, 0.3])
_CLEARANCE = np.array([4, 1])
_DISTANCES = (4.5, 9, 15, 22, 30, 40, 52)
_ANGLES = np.radians([0, 180, 90, 270, 30, 330, 150, 210, 60, 300, 120, 240])
_LINE_STEPS = np.linspace(0.15, 0.95, 14)[:, None]


def place(axes: Axes, labels: Sequence[Annotation], points: Floats) -> int:
    """Move each label to the nearest free spot, in their order. Return how many found none.

    The labels belong to the first of the points, and are centred with an offset in points. This
    fixes the figure's layout, so it comes last.
    """
    figure = axes.get_figure(root=True)
    assert figure is not None
    for label in labels:
        label.set_in_layout(False)
    figure.draw_without_rendering()
    fix_layout(figure)
    scale = 72 / figure.dpi
    frame, spots = np.multiply(axes.bbox.extents, scale), axes.transData.transform(points) * scale
    taken, dropped = np.hstack([spots - _MARKER, spots + _MARKER]), 0
    for other in axes.texts:
        if other not in labels:
            taken = np.vstack([taken, np.multiply(other.get_window_extent().extents, scale)])
    for label, spot in zip(labels, spots, strict=False):
        half = np.multiply(label.get_window_extent().size, scale / 2) + _PADDING
        found = _free_spot(spot, half, frame, taken, len(spots))
        if found is None:
            label.remove()
            dropped += 1
            continue
        end, centre = found
        label.set_position(centre - spot)
        taken = np.vstack([taken, [*(centre - half), *(centre + half)]])
        if np.linalg.norm(end - spot) > _DISTANCES[0] + 1:
            ends = axes.transData.inverted().transform(np.array([spot, end]) / scale)
            axes.plot(*ends.T, color=GREY, lw=0.4, zorder=2, scalex=False, scaley=False)
            line = spot + _LINE_STEPS * (end - spot)
            taken = np.vstack([taken, np.hstack([line, line])])
    return dropped


def _free_spot(
    spot: Floats, half: Floats, frame: Floats, taken: Floats, markers: int
) -> tuple[Floats, Floats] | None:
    """Where a label's line would end, and its centre. The first boxes taken are the markers'."""
    others = taken[:markers][~np.isclose(taken[:markers, :2] + _MARKER, spot).all(axis=1)]
    for distance in _DISTANCES:
        for direction in np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]):
            end = spot + distance * direction
            centre = end + half * np.clip(2 * direction, -1, 1)
            low, high = centre - half, centre + half
            if (low < frame[:2]).any() or (high > frame[2:]).any() or _hits(low, high, taken):
                continue
            # A name without a line must not seem to belong to a neighbour.
            if distance == _DISTANCES[0] and _hits(low - _CLEARANCE, high + _CLEARANCE, others):
                continue
            line = spot + _LINE_STEPS * (end - spot)
            if not _hits(line[:, None], line[:, None], taken[markers:]):
                return end, centre
    return None


def _hits(low: Floats, high: Floats, boxes: Floats) -> bool:
    return bool(((low < boxes[:, 2:]) & (high > boxes[:, :2])).all(axis=-1).any())
