"""Flower's FedAvg with clients that send the model straight back. It imports no torch, and evaluates nothing."""

import time
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    reply = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 100, "answered": 1})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    folder, devices = Path(str(context.run_config["folder"])), int(context.run_config["devices"])
    model = ArrayRecord({name: Array(array) for name, array in np.load(folder / "model.npz").items()})

    def note_closing(replies: list[RecordDict], _: str) -> MetricRecord:
        with (folder / "closings").open("a") as file:
            print(time.time(), len(replies), file=file)
        return MetricRecord()

    everyone = {"min_train_nodes": devices, "min_available_nodes": devices}
    strategy = FedAvg(fraction_evaluate=0, train_metrics_aggr_fn=note_closing, **everyone)
    strategy.start(grid, model, num_rounds=int(context.run_config["rounds"]))
