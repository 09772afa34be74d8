"""`combined.json`: a calibration's parts and its model."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from harness.calibration.model import Model
from harness.contracts import InputError

FILE_NAME = "combined.json"
MAX_BYTES = 50_000_000
SCORE = "score"
"""The feature that is a part's own score. Other features are its extras."""


class Part(BaseModel):
    """One proxy in a combination."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    version: int
    settings: dict[str, Any]
    features: list[str] = Field(min_length=1)


class Saved(BaseModel):
    """The file's contents."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    space: str
    data: str
    fingerprint: str
    size: dict[Literal["layers", "channels"], PositiveInt]
    """The space's size. The parts' scores would be on another scale at any other."""
    size_input: tuple[tuple[int, int, int], int] | None
    """The image shape and classes at which `params` and `flops` count, if not the data's."""
    parts: list[Part] = Field(min_length=1)
    architectures: list[str]
    model: Model

    @model_validator(mode="after")
    def _parts_match_model(self) -> Self:
        if sum(len(part.features) for part in self.parts) != len(self.model.examples[0]):
            raise ValueError("the parts and the model don't match")
        return self

    @classmethod
    def load(cls, path: Path) -> "Saved":
        """Read the file, or say what is wrong with it."""
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, so not a calibration")
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"can't read {path}: {error.strerror}") from None
        except ValidationError as error:
            if any(problem["loc"] == ("format",) for problem in error.errors()):
                raise InputError(f"{path} is from a newer release; this reads format 1") from None
        except UnicodeError:
            pass
        raise InputError(f"{path} is damaged, or was not written by `calibrate`")
