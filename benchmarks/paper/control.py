"""Train some clients of the paper's benchmark alone, once with our loop and once in plain PyTorch.

The two share only the data. If they score alike, a gap to the published Standalone does not come from our loop, our
models or our augmentation. Each client has its own seed, so that the luck of one set of first weights averages out.
"""

import argparse
import math
from collections.abc import Iterator
from statistics import fmean, stdev

import torch
from torch import nn
from torch.utils.data import DataLoader

from benchmarks.training.textbook import CNN, PAPER, Images
from benchmarks.training.work import Work, population
from fedmrl.hardware import Hardware
from fedmrl.learner import Learner
from fedmrl.methods import Standalone

WORK = Work(epochs=10)
_SCORED_TURNS = 5


def ours(name: str, turns: int) -> Iterator[float]:
    """The client's test accuracy after each of its turns."""
    client, hardware = population(WORK)[name], Hardware.choose("cpu")
    learner = Learner(name, client.data.task, WORK.settings().recipe, client.model, int(name), hardware, Standalone)
    for turn in range(1, turns + 1):
        learner.train(b"", client.data, turn, turns)
        yield learner.evaluate(client.data.test)[learner.variant]


def plain(name: str, turns: int) -> Iterator[float]:
    client, images = population(WORK)[name], Images(WORK, name, pictures=False)
    task, test = client.data.task, client.data.test
    test_x = ((torch.tensor(test.inputs()) - torch.tensor(task.mean)) / torch.tensor(task.std)).movedim(-1, 1)
    torch.manual_seed(int(name))
    model = nn.Sequential(*CNN(client.model, 500, len(task.classes)).children())
    for _ in range(turns):
        optimiser = torch.optim.SGD(model.parameters(), PAPER.lr, PAPER.momentum, weight_decay=PAPER.weight_decay)
        for _ in range(WORK.epochs):
            for x, y in DataLoader(images, WORK.batch_size, shuffle=True):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                nn.utils.clip_grad_norm_(model.parameters(), PAPER.clip)
                optimiser.step()
        yield 100 * (model(test_x).argmax(1) == torch.tensor(test.y)).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=20, help="the first so many of the hundred, at least two")
    parser.add_argument("--turns", type=int, default=15, help=f"of ten epochs; the last {_SCORED_TURNS} are scored")
    args = parser.parse_args()
    torch.set_num_threads(1)

    print("| Client | Ours | Plain PyTorch |\n|---|---|---|")
    rows = []
    for name in list(population(WORK))[: args.clients]:
        rows.append([fmean(list(train(name, args.turns))[-_SCORED_TURNS:]) for train in (ours, plain)])
        print(f"| {name} | {rows[-1][0]:.1f} | {rows[-1][1]:.1f} |", flush=True)
    print(f"| Mean | {fmean(row[0] for row in rows):.1f} | {fmean(row[1] for row in rows):.1f} |")
    gaps = [our - their for our, their in rows]
    print(f"\nOurs less plain: {fmean(gaps):+.1f}, with a standard error of {stdev(gaps) / math.sqrt(len(gaps)):.1f}.")


if __name__ == "__main__":
    main()
