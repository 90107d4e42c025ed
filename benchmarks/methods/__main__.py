"""Time every method on five clients of the paper's benchmark, one for each private model, on one core.

The methods take turns round by round in one process and are timed in CPU seconds, so a busy machine treats them alike.
"""

import argparse
import time
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from statistics import median

from torch.utils.flop_counter import FlopCounterMode

from fedmrl.hardware import Hardware
from fedmrl.learner import Learner
from fedmrl.methods.state import as_arrays
from fedmrl.recipes import recipe_for
from fedmrl.shared_model import SharedModel, Update
from simulator import Settings
from simulator.clients import Client, make_clients
from simulator.flops import sample_cost
from simulator.methods import METHODS, method_for, server_for, title, with_method_spelled_out


@dataclass
class Round:
    samples: int = 0
    flops: int = 0
    client_seconds: float = 0.0
    server_seconds: float = 0.0
    server_flops: int = 0
    """Counted in the first round, which is not timed."""


class Federation:
    def __init__(self, settings: Settings, clients: dict[str, Client], hardware: Hardware) -> None:
        self.settings, self.clients, self.server = settings, clients, server_for(settings)
        self.learners = [
            Learner(name, client.data.task, settings.recipe, client.model, 0, hardware, method_for(settings))
            for name, client in clients.items()
        ]
        self.costs = [sample_cost(learner) for learner in self.learners]
        first = as_arrays(self.learners[0].method.first_state())
        self.state = SharedModel({name: array.copy() for name, array in first.items()})

    def round(self, number: int) -> Round:
        spent, updates, began = Round(), [], time.process_time()
        downloads = self.server.downloads(self.state, {name: each.data.train.y for name, each in self.clients.items()})
        for learner, cost in zip(self.learners, self.costs, strict=True):
            started = time.process_time()
            trained = learner.train(
                downloads[learner.name], self.clients[learner.name].data, number, self.settings.rounds
            )
            spent.client_seconds += time.process_time() - started
            spent.samples, spent.flops = spent.samples + trained.trained, spent.flops + cost.of(trained)
            updates.append(Update(learner.name, trained.samples, trained.payload))
        with FlopCounterMode(display=False) if number == 1 else nullcontext() as counter:
            self.state = self.server.advance(self.state, updates, number)
        spent.server_flops = counter.get_total_flops() if counter else 0
        spent.server_seconds = time.process_time() - began - spent.client_seconds
        return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS), help="Standalone is always among them.")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5, help="Timed, after one that is not.")
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()

    hardware, recipe = Hardware.choose("cpu", options.precision, threads=1), recipe_for("paper", epochs=options.epochs)
    everyone, settings = make_clients(Settings(data="cifar100", recipe=recipe, clients=100, partition="classes:10"))
    clients, federations = dict(islice(everyone.items(), 5)), {}
    for method in dict.fromkeys(["standalone", *options.methods]):
        own = with_method_spelled_out(settings.model_copy(update={"method": method}))
        federations[method] = Federation(own, clients, hardware)
    rounds = [
        {name: each.round(number) for name, each in federations.items()} for number in range(1, options.rounds + 2)
    ]

    print(f"{hardware.precision}, epochs a round: {options.epochs}, the median of {options.rounds} rounds\n")
    print(
        "| Method | Samples a second | MFLOPs a sample | Time a FLOP, to Standalone's | Server's ms | Server's GFLOPs |"
    )
    print("|---|---|---|---|---|---|")
    for method in federations:
        pairs = [(each[method], each["standalone"]) for each in rounds[1:]]
        speed = median(own.samples / own.client_seconds for own, _ in pairs)
        flops = median(own.flops / own.samples for own, _ in pairs)
        ratio = median(own.client_seconds / own.flops / (alone.client_seconds / alone.flops) for own, alone in pairs)
        server = (
            f"{1000 * median(own.server_seconds for own, _ in pairs):.0f} | {rounds[0][method].server_flops / 1e9:.1f}"
        )
        print(f"| {title(method)} | {speed:,.0f} | {flops / 1e6:.1f} | {ratio:.2f} | {server} |")


if __name__ == "__main__":
    main()
