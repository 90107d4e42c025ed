"""A frozen, pretrained ResNet-18 as a device's private model: --model examples/pretrained_model.py:resnet18

It needs `pip install timm`, which downloads the weights (Wightman et al. 2021) from Hugging Face once.
"""

import timm
import torch
from torch import nn
from torch.nn import functional as F

IMAGENET_MEAN, IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
SIDE = 128


class AsImageNet(nn.Module):
    """From the task's normalisation and size to those that the weights were trained with."""

    def __init__(self, task):
        super().__init__()
        mean, std = torch.tensor(task.mean) / 255, torch.tensor(task.std) / 255
        self.register_buffer("scale", (std / IMAGENET_STD).view(3, 1, 1))
        self.register_buffer("shift", ((mean - IMAGENET_MEAN) / IMAGENET_STD).view(3, 1, 1))

    def forward(self, x):
        return F.interpolate(x * self.scale + self.shift, (SIDE, SIDE), mode="bilinear")


def resnet18(task):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    return nn.Sequential(AsImageNet(task), network.requires_grad_(False))
