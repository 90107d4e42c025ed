"""The server's half of a method. By default it averages changes to one model, which needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedmrl.recipes import Recipe
from fedmrl.shared_model import SharedModel, Update


@dataclass(frozen=True)
class Server:
    """It keeps nothing from round to round: its state is handed to it, so that a run can be saved and resumed."""

    recipe: Recipe
    options: Mapping[str, float]
    seed: int
    rounds: int

    @staticmethod
    def upload_bits(recipe: Recipe) -> int:
        return recipe.upload_bits

    def downloads(self, state: SharedModel, labels: Mapping[str, np.ndarray]) -> dict[str, bytes]:
        """What each client downloads. `labels` has the training labels of each, by name."""
        return dict.fromkeys(labels, state.snapshot(self.recipe) if state.weights else b"")

    def advance(self, state: SharedModel, updates: Sequence[Update], round: int) -> SharedModel:
        return state.advance(updates, self.recipe) if state.weights else state


class PlainMean(Server):
    """Every client counts alike, whatever its number of samples."""

    def advance(self, state: SharedModel, updates: Sequence[Update], round: int) -> SharedModel:
        return super().advance(state, [replace(update, samples=1) for update in updates], round)
