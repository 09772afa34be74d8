"""A saved calibration, as a proxy like any other."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr
from pydantic_core import to_json

from harness import registry
from harness.adapters.training import is_lower
from harness.calibration.model import SCORE, Part, Saved
from harness.contracts import Builder, Data, InputError, Proxy, Score, Unsupported
from harness.migrations.predictor import upgrade_predictor
from harness.migrations.reseeded import has_first_version
from harness.plan.keys import Identity
from harness.plan.model import DataFacts
from harness.plan.notes import Calibrated
from harness.settings.config import SIZE
from harness.settings.models import UserPath
from harness.settings.values import validate
from harness.support.files import load_json

if TYPE_CHECKING:
    import torch


class Combined(Calibrated):
    """A combination of cheap proxies that `calibrate` has learnt."""

    file: UserPath = Field(description="The combined.json that calibrate wrote")

    # Read once, so that workers and clusters need no access to the file.
    _saved: Saved = PrivateAttr()
    _proxies: list[Proxy] = PrivateAttr()
    _digest: str = PrivateAttr()

    def model_post_init(self, _: Any) -> None:
        self._saved = load_json(Saved, self.file, "a calibration", upgrade_predictor)
        self._proxies = [_load(part) for part in self._saved.parts]
        parts = [
            Identity.of(part.name, proxy).model_copy(update={"version": _version(part, proxy)})
            for part, proxy in self._parts()
        ]
        # As it was written, so that an upgrade changes no result's key or seed.
        written = to_json(json.loads(self.file.read_text(encoding="utf-8-sig"))).decode()
        exact = written + "".join(p.text + p.source for p in parts)
        self._digest = hashlib.sha256(exact.encode()).hexdigest()[:16]

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"file"}) | {
            "parts": [part.name for part in self._saved.parts],
            "calibrated_on": f"{self._saved.space}/{self._saved.data}",
            "fingerprint": self._saved.fingerprint,
            "changed_parts": [
                p.name for p, proxy in self._parts() if p.version != _version(p, proxy)
            ],
            "digest": self._digest,
        }

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        features, images = [], 0
        for part, proxy in self._parts():
            try:
                score = self._score(part, proxy, build, data, seed)
            except (Unsupported, FloatingPointError):
                score = Score(math.nan)
            values = {**score.extras, SCORE: score.value}
            failed = not all(map(math.isfinite, values.values()))
            features += [math.nan if failed else float(values[name]) for name in part.features]
            images += score.images
        if not any(map(math.isfinite, features)):
            raise FloatingPointError("every part of the combination failed")
        return Score(float(self._saved.model.predict([features])[0]), images=images)

    def fitted_on(self) -> Sequence[str]:
        return self._saved.architectures

    def caveats(self, space: str, data: DataFacts) -> Iterator[str]:
        saved = self._saved
        if (saved.space, saved.data) != (space, data.name):
            yield (
                f"was calibrated on {saved.space}/{saved.data}, and this is {space}/{data.name}. "
                "Scores outside the range that it saw all count alike, so calibrate it again."
            )
        elif saved.fingerprint != data.fingerprint:
            yield "was calibrated on other images, or another image_size=. Calibrate it again."
        if changed := self.identity()["changed_parts"]:
            yield f"was calibrated before {', '.join(changed)} changed. Calibrate it again."

    def effort(self, train_images: int) -> float:
        return sum(proxy.effort(train_images) for proxy in self._proxies)

    def warm_up(self, device: torch.device) -> None:
        for proxy in self._proxies:
            proxy.warm_up(device)

    def _parts(self) -> Iterator[tuple[Part, Proxy]]:
        return zip(self._saved.parts, self._proxies, strict=True)

    def _score(self, part: Part, proxy: Proxy, build: Builder, data: Data, seed: int) -> Score:
        """The part's last score, on a network of the size that the calibration saw."""
        from harness.evaluate.workers.networks import blank_data

        calibrated = self._saved.size
        size = proxy.scored_size(*self.scored_size(calibrated["layers"], calibrated["channels"]))
        changes: dict[str, Any] = dict(zip(SIZE, size, strict=True))
        if proxy.counts_size and self._saved.size_input:
            data = blank_data(*self._saved.size_input, data.device)
            changes |= {"shape": data.shape, "classes": data.classes}
        answer = proxy.evaluate(partial(build, **changes), data, seed)
        last = [measure() for measure in answer][-1] if isinstance(answer, Iterator) else answer
        score = last if isinstance(last, Score) else Score(float(last))
        return replace(score, value=-score.value) if is_lower(proxy) else score


def _version(part: Part, proxy: Proxy) -> int:
    """A part takes the combination's seed, so a version that only changed its own is the same."""
    return 1 if part.version == 1 and has_first_version(proxy) else proxy.version


def _load(part: Part) -> Proxy:
    kind = registry.proxies().load(part.name)
    if issubclass(kind, Combined):
        raise InputError("a combination can't be a part of another")
    return validate(kind, part.settings, f"{part.name}.")
