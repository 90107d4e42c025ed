"""LG-FedAvg (Liang et al. 2020, arXiv 2001.01523): every client keeps its extractor, and headers are averaged."""

from torch import nn

from fedmrl.methods import Standalone


class LGFedAvg(Standalone):
    def shared_part(self) -> nn.Module:
        return self.private.header
