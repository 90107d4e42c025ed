"""One round's material: the model that it builds on, and what each device has offered for it."""

import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from aggregator.records import Round
from fedmrl import codec
from fedmrl.errors import BadUpdate
from fedmrl.privacy import Budget
from fedmrl.recipes import Recipe
from fedmrl.screening import Traits, standing_out
from fedmrl.secure.protocol import Abandoned
from fedmrl.secure.sums import ModelSum
from fedmrl.shared_model import SharedModel, Update
from fedmrl.wire.chunks import Payload
from fedmrl.wire.messages import Offer, Turn
from fedmrl.wire.session import new_token


@dataclass(frozen=True)
class Folded:
    model: SharedModel
    contributors: list[str]
    samples: int | None
    accuracy: float | None
    loss: float | None
    standing_out: dict[str, str]


@dataclass(frozen=True)
class FollowUp:
    """The round needs another answer from these devices, and from at least `quorum` of them."""

    names: list[str]
    quorum: int


class RoundBook:
    def __init__(self, number: int, model: SharedModel, recipe: Recipe, file_of: Callable[[str], Path]) -> None:
        self.number, self.recipe = number, recipe
        self.snapshot = Payload.of(model.snapshot(recipe))
        self.offers: dict[str, Offer] = {}
        self.rejections: dict[str, str] = {}
        self.bytes_up = self.bytes_down = 0
        self._model, self._file_of = model, file_of
        self._base = codec.as_decoded(model.weights, recipe.download_bits)
        self._traits: dict[str, Traits] = {}
        self._largest_update = 2 * sum(weight.nbytes for weight in model.weights.values()) + 2**16

    def turn(self, name: str, unanswered: bool) -> Turn | None:
        return None

    def enter(self, name: str, offer: Offer) -> None:
        """Raises `BadUpdate` for an offer that is not worth fetching."""
        if offer.update.size > self._largest_update:
            raise BadUpdate(f"{offer.update.size:,} bytes are more than the shared model could need")
        self.offers[name] = offer
        self.rejections.pop(name, None)

    def take(self, name: str, content: bytes) -> None:
        """Raises `BadUpdate` unless what the device offered can be used."""
        update = Update(name, self.offers[name].samples, content)
        self._traits[name] = Traits.of(self._model.check(update), update.samples, self._base)
        self.bytes_up += len(content)

    def fold(self, names: list[str], members: Collection[str]) -> Folded | FollowUp:
        """`names` have delivered. `members` may take part in the federation at this moment."""
        offers = [self.offers[name] for name in names]
        updates = [Update(name, self.offers[name].samples, self._file_of(name), self._traits[name]) for name in names]
        return Folded(
            self._advance(updates, len(members)),
            names,
            samples=sum(offer.samples for offer in offers),
            accuracy=_mean([offer.accuracy for offer in offers]),
            loss=_mean([offer.loss for offer in offers]),
            standing_out=standing_out({name: self._traits[name] for name in names}),
        )

    def record(self, folded: Folded, selected: int, seconds: float) -> Round:
        return Round(
            round=self.number,
            closed_at=time.time(),
            seconds=seconds,
            selected=selected,
            updates=len(folded.contributors),
            samples=folded.samples,
            accuracy=folded.accuracy,
            loss=folded.loss,
            bytes_up=self.bytes_up,
            bytes_down=self.bytes_down,
        )

    def _advance(self, updates: list[Update], population: int) -> SharedModel:
        return self._model.advance(updates, self.recipe)


class PrivateBook(RoundBook):
    def __init__(
        self, number: int, model: SharedModel, recipe: Recipe, file_of: Callable[[str], Path], budget: Budget
    ) -> None:
        super().__init__(number, model, recipe, file_of)
        self._budget = budget

    def _advance(self, updates: list[Update], population: int) -> SharedModel:
        return self._budget.advance(self._model, updates, max(population, 1), os.urandom)


class SecureBook(RoundBook):
    """What devices offer are their answers to the steps of a secure sum."""

    def __init__(
        self, number: int, model: SharedModel, recipe: Recipe, file_of: Callable[[str], Path], minimum: int
    ) -> None:
        super().__init__(number, model, recipe, file_of)
        self._minimum = minimum
        self._begin_sum()

    def turn(self, name: str, unanswered: bool) -> Turn:
        return Turn(sum=self._id, step=self._sum.step, request=self._sum.request(name) if unanswered else b"")

    def take(self, name: str, content: bytes) -> None:
        self._sum.take(name, content)
        self.bytes_up += len(content)
        self.bytes_down += len(self._sum.request(name))

    def fold(self, names: list[str], members: Collection[str]) -> Folded | FollowUp:
        """Raises `Abandoned`, and is then ready for a new sum."""
        try:
            if revoked := [name for name in self._sum.summed if name not in members]:
                raise Abandoned(f"{revoked[0]} was revoked after its update had been added")
            self._sum.close_step(names)
            if self._sum.total is None:
                return FollowUp(self._sum.asked, self._sum.threshold)
            model, mean = self._sum.result()
        except Abandoned:
            self._begin_sum()
            raise
        return Folded(model, self._sum.summed, None, mean.accuracy, mean.loss, {})

    def _begin_sum(self) -> None:
        self._id = new_token()
        self._sum = ModelSum(self._model, self.recipe, self._minimum, self.snapshot.manifest.sha256)


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
