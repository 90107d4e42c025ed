"""The textbook client in Flower's simulation: FedAvg, Ray actors, and the private side in `context.state`.

As in Flower's quickstart, the client builds its models and its DataLoader for each message. Unlike there, its images
are already decoded in memory.
"""

import os
import time
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.training import textbook
from benchmarks.training.work import Timing, Work, population


class SameSelection(FedAvg):
    """FedAvg that picks the clients that the other systems pick, evaluates nothing, and times its rounds."""

    def __init__(self, work: Work) -> None:
        super().__init__(fraction_evaluate=0.0)
        self.work, self.rounds = work, []
        self.clock = time.perf_counter()

    def configure_train(self, round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid) -> Iterable[Message]:
        while len(nodes := sorted(grid.get_node_ids())) < self.work.clients:
            time.sleep(0.1)
        return [
            Message(
                RecordDict({"arrays": arrays, "config": ConfigRecord({"client": name})}),
                dst_node_id=nodes[int(name)],
                message_type=MessageType.TRAIN,
            )
            for name in self.work.selected(round)
        ]

    def aggregate_train(self, round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord]:
        replies = list(replies)
        arrays, metrics = super().aggregate_train(round, replies)
        samples = sum(reply.content["metrics"]["num-examples"] for reply in replies) * self.work.epochs
        self.rounds.append(Timing(samples, time.perf_counter() - self.clock, metrics["loss"]))
        self.clock = time.perf_counter()
        return arrays, metrics


def measure(work: Work, workers: int) -> Timing:
    client, server, strategy = ClientApp(), ServerApp(), SameSelection(work)

    @client.train()
    def train(message: Message, context: Context) -> Message:
        name = message.content["config"]["client"]
        shared, own = textbook.models(work, population(work)[name].model)
        shared.load_state_dict(message.content["arrays"].to_torch_state_dict())
        if "own" in context.state:
            own.load_state_dict(context.state["own"].to_torch_state_dict())
        images = textbook.Images(work, name, pictures=True)
        metrics = MetricRecord({"num-examples": len(images), "loss": textbook.train(work, shared, own, images)})
        context.state["own"] = ArrayRecord(own.state_dict())
        return Message(RecordDict({"arrays": ArrayRecord(shared.state_dict()), "metrics": metrics}), reply_to=message)

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        strategy.start(grid, ArrayRecord(textbook.models(work, "cnn-1")[0].state_dict()), work.rounds)

    population(work)
    threads = max(1, len(os.sched_getaffinity(0)) // workers)  # Ray gives an actor as many threads as it has CPUs
    resources = {"num_cpus": threads, "num_gpus": 0.0 if work.device == "cpu" else 1 / workers}
    cluster = {"num_cpus": threads * workers, "include_dashboard": False}
    run_simulation(server, client, work.clients, backend_config={"client_resources": resources, "init_args": cluster})
    return Timing.of(strategy.rounds)
