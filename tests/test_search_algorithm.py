import math
import sys

import numpy as np
import pytest

from benchmarks import search_quality
from harness import InputError, registry
from harness.commands.search import figures
from harness.commands.search.nsga2 import NSGA2, Box, Point, random_search
from harness.support import optional
from spaces.nb201 import NB201
from tests.plugins import Widths

pytest.importorskip("pygmo")

SPACES = list(registry.spaces().targets)


def evolve(space, objectives, size=8, generations=6, seed=0):
    optimiser, asked, populations = NSGA2(space, size, seed), [], []
    for _ in range(generations):
        asked += optimiser.ask()
        optimiser.tell({text: point for text in asked if (point := objectives(text))})
        populations.append(optimiser.population)
    return asked, populations


def by_text(text):
    return Point(sum(text.encode()) % 97, len(text) + text.count("1"))


@pytest.mark.parametrize("name", SPACES)
def test_every_space_evolves_without_duplicates_and_replays(name):
    space = registry.spaces().load(name)()
    asked, _ = evolve(space, by_text)
    assert len(set(asked)) == len(asked) == 48
    assert all(space.format(space.parse(text)) == text for text in asked)
    assert evolve(space, by_text)[0] == asked != evolve(space, by_text, seed=1)[0]
    assert random_search(space, 48, seed=0)[:8] == asked[:8]


def test_survivors_are_chosen_by_front_and_then_by_crowding():
    optimiser = NSGA2(Widths(), 3, seed=0)
    points = {"w1": (0, 0), "w2": (1, 1), "w3": (5, 5), "w4": (10, 10), "w5": (4, 6)}
    optimiser.offspring = list(points)
    optimiser.tell({text: Point(*point) for text, point in points.items()})
    assert set(optimiser.population[:2]) == {"w1", "w4"}
    assert optimiser.population[2] == "w3"


def test_tournaments_favour_the_better_parent():
    class Heir(Widths):
        def mutate(self, genome, rng):
            return genome * 10**6 + int(rng.integers(10**6))

    optimiser = NSGA2(Heir(), 600, seed=0)
    optimiser.population = ["w1", "w2", "w3"]
    parents = [text[1] for text in optimiser.ask()]
    assert [parents.count(p) / 600 for p in "123"] == pytest.approx([2 / 3, 1 / 3, 0], abs=0.06)


def test_a_failed_architecture_never_survives_even_if_places_are_free():
    asked, populations = evolve(NB201(), lambda text: None if "none" in text else by_text(text))
    assert any("none" in text for text in asked)
    assert 0 < len(populations[0]) < 8 == len(populations[-1])
    assert not any("none" in text for population in populations for text in population)


def test_a_small_space_is_exhausted_even_when_every_point_ties():
    asked, populations = evolve(Widths(), lambda _: Point(1, 1), size=20, generations=4)
    assert sorted(asked) == sorted(f"w{width}" for width in range(1, 51))
    assert len(populations[-1]) == 20


def test_hypervolume_matches_a_calculation_by_hand():
    box = Box.around([(0, 100), (10, 200)])
    assert box.hypervolume([(10, 100)]) == pytest.approx(1)
    staircase = 0.1 * 1.1 + 0.5 * 0.6 + 0.5 * 0.1
    points = [(0, 100), (5, 150), (10, 200), (4, 160), (99, 500), (math.nan, 100)]
    assert box.hypervolume(points) == pytest.approx(staircase / 1.21)
    assert box.hypervolume([]) == 0
    assert Box.around([(3, 3)]).hypervolume([(3, 3)]) == pytest.approx(1)


@pytest.mark.parametrize("name", SPACES)
def test_a_drawing_runs_left_to_right_and_never_overlaps_stops(name):
    space = registry.spaces().load(name)()
    genome = list(space.lineage(np.random.default_rng(0)).values())[-1]
    for edges in space.diagram(genome).values():
        places, routes = figures.layout(edges)
        assert len(set(places.values())) == len(places)
        assert [(route[0], route[-1]) for route in routes] == [edge[:2] for edge in edges]
        assert all((np.diff([places[stop][0] for stop in route]) == 1).all() for route in routes)


def test_a_missing_pygmo_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygmo", None)
    with pytest.raises(InputError, match="conda-forge"):
        optional.pygmo()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nb201", "nbmacro"])
def test_on_a_published_table_nsga2_beats_random_search(name, shared_data, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(shared_data / "upstream"))
    land = search_quality.landscape(name)
    scores = search_quality.looked_up({text: point.score for text, point in land.truth.items()})
    seeds = search_quality.compare(land, scores, search_quality.Settings())
    assert (seeds["evaluations"] == 160).all(axis=None)
    assert (seeds["share"] <= 100 + 1e-9).all(axis=None)
    _, low, _ = search_quality.mean_interval(seeds["share"].nsga2 - seeds["share"].random)
    assert low > 0


def test_a_pygmo_that_garbles_arrays_is_refused(monkeypatch):
    monkeypatch.setattr(optional.pygmo(), "ideal", lambda points: [points[0][0]] * 2)
    with pytest.raises(InputError, match="gives wrong results"):
        optional.pygmo()
