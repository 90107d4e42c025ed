"""A method of your own: features turn towards the median direction of their class, over all clients.

fedmrl simulate --data digits --method examples/median_prototypes.py:MedianPrototypes --set pull=2 --out runs/mine
"""

from typing import ClassVar

import torch
from torch.nn import functional as F

from fedmrl.methods import CustomServer, Standalone, class_means


class Medians(CustomServer):
    def step(self, state, uploads, round):
        rows = torch.cat([upload.tensors["rows"] for upload in uploads])
        classes = torch.cat([upload.tensors["classes"] for upload in uploads])
        for label in classes.unique():
            state["directions"][label] = rows[classes == label].median(0).values
        return state


class MedianPrototypes(Standalone):  # which brings a private model, and predicts with it
    server = Medians
    defaults: ClassVar = {"pull": 1.0}

    def build(self, task, model, seed):
        super().build(task, model, seed)
        self.register_buffer("directions", torch.zeros(len(task.classes), self.private.width))

    def first_state(self):
        return {"directions": self.directions}

    def receive(self, turn):
        self.directions.copy_(turn.download["directions"])

    def loss(self, x, y):
        features = self.private.extractor(x)
        agreement = (F.normalize(features) * self.directions[y]).sum(1).mean()
        return F.cross_entropy(self.private.header(features) + self.prior, y) + self.options["pull"] * (1 - agreement)

    def send(self, turn):
        features, y = turn.features(turn.train)
        return class_means(F.normalize(features["private"]), y)
