"""How long each run is, and how many seeds it has."""

from pydantic import BaseModel, ConfigDict

from fedmrl.errors import InputError
from fedmrl.recipes import RECIPES

TRAINING_SAMPLES = 40_000
CLIENTS_A_ROUND = 10


def participation(clients: int) -> float:
    return min(1.0, CLIENTS_A_ROUND / clients)


class Budget(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    seeds: int
    samples: int | None
    """Trained on in a run of a table. Without it, the paper's lengths."""
    sweep_samples: int | None
    """The same for a point of a sweep, and for a trial of a baseline's setting."""
    widths: tuple[int, ...]
    """The values of d1 in Figure 6."""
    rounds: int | None = None
    epochs: int | None = None

    def length(self, clients: int, recipe: str, sweep: bool) -> tuple[int, int]:
        """Rounds and epochs. The paper's grid has one epoch or ten; fewer samples go further as many rounds of one."""
        samples, few = self.sweep_samples if sweep else self.samples, clients <= CLIENTS_A_ROUND
        epochs = self.epochs or (RECIPES[recipe].epochs if recipe != "paper" else 1 if samples or few else 10)
        if samples is None:
            return self.rounds or (100 if few else 500), epochs
        return self.rounds or max(1, round(samples / (TRAINING_SAMPLES * participation(clients) * epochs))), epochs


BUDGETS = {
    "full": Budget(name="full", seeds=3, samples=None, sweep_samples=None, widths=tuple(range(100, 501, 50))),
    "reduced": Budget(name="reduced", seeds=1, samples=2_000_000, sweep_samples=1_000_000, widths=(100, 300, 500)),
    "quick": Budget(name="quick", seeds=1, samples=200_000, sweep_samples=120_000, widths=(100, 500)),
}


def budget_for(name: str, seeds: int | None, rounds: int | None, epochs: int | None) -> Budget:
    if (budget := BUDGETS.get(name.strip().lower())) is None:
        raise InputError(f"'{name}' is not a budget. Choose one of: {', '.join(BUDGETS)}.")
    changes = {"seeds": seeds, "rounds": rounds, "epochs": epochs}
    for option, value in changes.items():
        if value is not None and value < 1:
            raise InputError(f"--{option} must be at least 1, not {value}.")
    renamed = {"name": "custom"} if rounds or epochs else {}
    return budget.model_copy(update={option: value for option, value in changes.items() if value} | renamed)
