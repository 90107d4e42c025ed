"""Who is selected for a round, and how their updates reach the model: in the open, with noise, or in a secure sum."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from fedmrl import codec, privacy
from fedmrl.errors import InputError
from fedmrl.secure import MOST_MEMBERS
from fedmrl.secure.grid import Summand
from fedmrl.secure.protocol import Abandoned, Step
from fedmrl.secure.sums import ModelSum, enter
from fedmrl.seeds import generator
from fedmrl.selection import select
from fedmrl.server import PlainMean, Server
from fedmrl.shared_model import SharedModel, Update
from simulator.methods import title
from simulator.settings import Settings

log = logging.getLogger(__name__)


class Exchange(NamedTuple):
    model: SharedModel
    bytes_up: int
    bytes_down: int = 0
    """Beside the model."""


class Guard:
    def __init__(self, settings: Settings, server: Server, eligible: list[str]) -> None:
        self.settings, self.server, self.eligible = settings, server, eligible
        self.participation = settings.participation or 1.0

    def select(self, round: int) -> list[str]:
        return select(self.eligible, self.participation, self.settings.seed, round)

    def advance(self, model: SharedModel, updates: Sequence[Update], round: int) -> Exchange:
        return Exchange(self.server.advance(model, updates, round), sum(update.size for update in updates))

    def summary(self) -> dict[str, Any]:
        return {}


class PrivateGuard(Guard):
    """Sampling and noise derive from the seed, so that a run repeats. They hide nothing from whoever knows it."""

    def __init__(self, settings: Settings, server: Server, eligible: list[str]) -> None:
        super().__init__(settings, server, eligible)
        self.budget = privacy.plan_budget(settings.defences, self.participation, settings.rounds)
        self.population = settings.clients or len(eligible)

    def select(self, round: int) -> list[str]:
        return privacy.sample(self.eligible, self.budget.rate, generator(self.settings.seed, "select", round).bytes)

    def advance(self, model: SharedModel, updates: Sequence[Update], round: int) -> Exchange:
        entropy = generator(self.settings.seed, "noise", round).bytes
        return Exchange(self.budget.advance(model, updates, self.population, entropy), sum(u.size for u in updates))

    def summary(self) -> dict[str, Any]:
        return {"privacy": self.budget.spending(self.settings.rounds, self.population).model_dump()}


class SecureGuard(Guard):
    """Runs both sides of the protocol, masks and all."""

    def __init__(self, settings: Settings, server: Server, eligible: list[str]) -> None:
        super().__init__(settings, server, eligible)
        if not (minimum := settings.defences.minimum) <= (selected := len(self.select(1))) <= MOST_MEMBERS:
            raise InputError(
                f"A secure sum takes {minimum} to {MOST_MEMBERS} clients, but a round selects {selected}. "
                "Change --clients, --participation or --secure-minimum."
            )

    def advance(self, model: SharedModel, updates: Sequence[Update], round: int) -> Exchange:
        minimum, seed = self.settings.defences.minimum, self.settings.seed
        summing, members, up, down = ModelSum(model, self.settings.recipe, minimum, ""), {}, 0, 0
        for update in updates:
            summand, name = Summand(codec.decode(update.content()), update.samples, None, None), update.name
            members[name] = enter(summand, summing.request(name), minimum, "", seed=seed, name=name, round=round)
        try:
            for step in Step:
                for name, member in members.items():
                    summing.take(name, answer := member.answer(step, request := summing.request(name)))
                    up, down = up + len(answer), down + len(request)
                summing.close_step(list(members))
        except Abandoned as reason:
            log.warning("round %d is abandoned, and nothing is unmasked: %s", round, reason)
            return Exchange(model, up, down)
        return Exchange(summing.result()[0], up, down)


def guard_for(settings: Settings, server: Server, first: SharedModel, eligible: list[str]) -> Guard:
    """`first` is the server's first state."""
    defences, averages = settings.defences, type(server) in (Server, PlainMean) and bool(first.weights)
    kind = PrivateGuard if defences.epsilon else SecureGuard if defences.secure else Guard
    if not averages and (kind is not Guard or settings.recipe.averaging == "trimmed"):
        raise InputError(
            f"{title(settings.method)} does not average a shared model, which --epsilon, --secure and "
            "--averaging trimmed work on. Leave them out, or choose another --method."
        )
    if kind is SecureGuard and type(server) is PlainMean:
        raise InputError(f"{title(settings.method)} weighs all clients alike, and a secure sum by their samples.")
    return kind(settings, server, eligible)
