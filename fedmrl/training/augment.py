"""Random flips, erasing and crops for many images at once. Images are N x H x W x C."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

ERASED_AREA = (0.04, 0.2)
ERASED_RATIO = (0.5, 2.0)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The array as a tensor on `device`, without waiting for a GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def flip_(images: Tensor, rng: np.random.Generator) -> None:
    """Mirror each image with a chance of one half."""
    _, _, width, channels = images.shape
    chosen = upload(np.flatnonzero(rng.random(len(images)) < 0.5), images.device)
    mirrored = upload(np.arange(width * channels).reshape(width, channels)[::-1].ravel(), images.device)
    rows = images.flatten(2).index_select(0, chosen)
    images.flatten(2).index_copy_(0, chosen, rows.gather(2, mirrored.expand_as(rows)))


def erase_(images: Tensor, chance: float, rng: np.random.Generator) -> None:
    """Set a random rectangle to zero, which in normalised images is the mean colour."""
    count, height, width, channels = images.shape
    area = rng.uniform(*ERASED_AREA, count) * height * width * (rng.random(count) < chance)
    ratio = np.exp(rng.uniform(np.log(ERASED_RATIO[0]), np.log(ERASED_RATIO[1]), count))

    def span(length: np.ndarray, side: int, repeats: int) -> Tensor:
        length = np.minimum(np.rint(length).astype(int), side)
        start = rng.integers(0, side - length + 1)
        offset = np.arange(side).repeat(repeats) - start[:, None]
        return upload((offset >= 0) & (offset < length[:, None]), images.device).to(images.dtype)

    down, across = span(np.sqrt(area * ratio), height, 1), span(np.sqrt(area / ratio), width, channels)
    rows = images.flatten(2)
    rows.addcmul_(rows * across[:, None, :], down[:, :, None], value=-1)


def shift(images: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """Pad each side with zeros, by a share of its length, and crop to the first size at a random place."""
    count, height, width, channels = images.shape
    down, across = round(share * height), round(share * width)
    padded = F.pad(images.flatten(2), (across * channels, across * channels, down, down))
    rows = np.arange(count) * padded.shape[1] + rng.integers(0, 2 * down + 1, count)
    starts = rows * padded.shape[2] + rng.integers(0, 2 * across + 1, count) * channels
    # Each row of a crop is one run of memory, so a batch of crops is one selection from all possible runs.
    runs = padded.view(-1).unfold(0, width * channels, 1)
    chosen = upload((starts[:, None] + np.arange(height) * padded.shape[2]).ravel(), images.device)
    return runs.index_select(0, chosen).view_as(images)
