"""What FedProto, FedTGP and FedGH have in common: each client sends the mean of its features for each class."""

import torch
from torch import Tensor

from fedmrl.methods import Standalone, Tensors, Turn, Upload, class_means


class SendsPrototypes(Standalone):
    def send(self, turn: Turn) -> Tensors:
        features, y = turn.features(turn.train)
        return class_means(features["private"], y)


def pooled(uploads: list[Upload]) -> tuple[Tensor, Tensor]:
    """All the prototypes of a round, and the class of each."""
    rows, classes = (torch.cat([upload.tensors[key] for upload in uploads]) for key in ("rows", "classes"))
    return rows, classes
