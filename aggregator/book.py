"""One round's material: the model that it builds on, and what each device has offered for it."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from aggregator.records import Round
from fedmrl.errors import BadUpdate
from fedmrl.recipes import Recipe
from fedmrl.shared_model import SharedModel, Update
from fedmrl.wire.chunks import Payload
from fedmrl.wire.messages import Offer


class RoundBook:
    def __init__(self, number: int, model: SharedModel, recipe: Recipe) -> None:
        self.number = number
        self.snapshot = Payload.of(model.snapshot(recipe))
        self.offers: dict[str, Offer] = {}
        self.rejections: dict[str, str] = {}
        self.bytes_down = 0
        self._model, self._recipe = model, recipe
        self._largest_update = 2 * sum(weight.nbytes for weight in model.weights.values()) + 2**16

    def enter(self, name: str, offer: Offer) -> None:
        """Raises `BadUpdate` for an offer that is not worth fetching."""
        if offer.update.size > self._largest_update:
            raise BadUpdate(f"{offer.update.size:,} bytes are more than the shared model could need")
        self.offers[name] = offer
        self.rejections.pop(name, None)

    def check(self, name: str, content: bytes) -> None:
        self._model.check(Update(name, self.offers[name].samples, content))

    def fold(self, names: list[str], file_of: Callable[[str], Path]) -> SharedModel:
        return self._model.advance(
            [Update(name, self.offers[name].samples, file_of(name)) for name in names], self._recipe
        )

    def record(self, names: list[str], selected: int, seconds: float) -> Round:
        offers = [self.offers[name] for name in names]
        return Round(
            round=self.number,
            closed_at=time.time(),
            seconds=seconds,
            selected=selected,
            updates=len(offers),
            samples=sum(offer.samples for offer in offers),
            accuracy=_mean([offer.accuracy for offer in offers]),
            loss=_mean([offer.loss for offer in offers]),
            bytes_up=sum(offer.update.size for offer in offers),
            bytes_down=self.bytes_down,
        )


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
