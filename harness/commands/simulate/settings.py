"""The keys of `simulate`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from harness.settings.models import MAX_WORKERS, Settings, UserPath

MIN_TAU = 0.001
MAX_GENERATIONS = 100_000
PAPER_REPEATS = 1000


class SimulateSettings(Settings):
    """The defaults are the paper's, but for the number of repeats."""

    preset: Literal["quick", "paper"] = Field(
        "quick", description="100 repeats, or the paper's 1,000"
    )
    taus: tuple[float, ...] = Field(
        (1.0, 0.95, 0.85, 0.75),
        min_length=1,
        max_length=50,
        description="Kendall's tau of each noisy function. The original, 1, is always there",
    )
    generations: tuple[Annotated[int, Field(ge=0, le=MAX_GENERATIONS)], ...] = Field(
        (10, 100, 1000),
        min_length=1,
        max_length=50,
        description="When to score the search",
    )
    repeats: int = Field(100, ge=2, le=10_000, description="Searches for each tau")
    dimensions: int = Field(3, ge=1, le=32, description="Variables of the Rastrigin function")
    grid: int = Field(100, ge=3, description="Points for each variable")
    population: int = Field(10, ge=2, le=10_000, description="Individuals")
    crossover: float = Field(0.9, ge=0, le=1, description="Crossover probability")
    mutation: float = Field(0.02, ge=0, le=1, description="Mutation probability of each gene")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the noise and the searches")
    workers: int | None = Field(
        None, ge=1, le=MAX_WORKERS, description="Processes (none: one for each core)"
    )
    out: UserPath | None = Field(None, description="Output folder (none: a new one under runs/)")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"repeats": PAPER_REPEATS, **given} if given.get("preset") == "paper" else given

    @field_validator("taus")
    @classmethod
    def _possible_taus(cls, taus: tuple[float, ...]) -> tuple[float, ...]:
        if not all(MIN_TAU <= tau <= 1 for tau in taus):
            raise ValueError(
                f"A tau is from {MIN_TAU} to 1: noise lowers it from 1 towards 0, and never to 0."
            )
        return tuple(sorted({1.0, *taus}, reverse=True))

    @field_validator("generations")
    @classmethod
    def _in_order(cls, generations: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(generations)))
