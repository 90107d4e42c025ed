"""A round's secure sum, from each device's update to the next shared model."""

from pydantic import ValidationError

from fedmrl.recipes import Recipe
from fedmrl.secure.collector import Collector
from fedmrl.secure.grid import Grid, Mean, Summand
from fedmrl.secure.member import Member
from fedmrl.secure.protocol import Abandoned
from fedmrl.seeds import generator
from fedmrl.shared_model import SharedModel


class ModelSum(Collector):
    def __init__(self, model: SharedModel, recipe: Recipe, minimum: int, base: str) -> None:
        """`base` names the snapshot that the updates build on."""
        self._model, self._recipe, self._grid = model, recipe, Grid.after(model, recipe)
        terms = self._grid.model_dump_json().encode()
        super().__init__(Grid.length(model), minimum, terms, _context(base, terms))

    def result(self) -> tuple[SharedModel, Mean]:
        assert self.total is not None
        mean = self._grid.read(self.total, len(self.summed), self._model.weights)
        return self._model.stepped(mean.change, mean.usual, self._recipe), mean


def enter(summand: Summand, terms: bytes, minimum: int, base: str, *, seed: int, name: str, round: int) -> Member:
    """A device's side of the sum that asks with `terms`. The seed decides its rounding, and none of its secrets."""
    try:
        grid = Grid.model_validate_json(terms)
    except ValidationError:
        raise Abandoned("the terms of the sum cannot be read") from None
    return Member(grid.place(summand, generator(seed, "grid", name, round)), minimum, _context(base, terms))


def _context(base: str, terms: bytes) -> bytes:
    """So no device can be singled out by giving the others a model or a grid that makes their updates vanish."""
    return f"sum {base} ".encode() + terms
