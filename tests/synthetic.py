"""Small data sets that any model can learn: each class is one pattern plus noise."""

import numpy as np

from fedmrl.data.samples import Dataset, Samples
from fedmrl.task import TaskSpec

SHAPES = {"image": (32, 32, 3), "series": (64, 4), "table": (12,)}


def dataset(kind="image", classes=4, train=96, held_out=40, shape=None, seed=0):
    shape = shape or SHAPES[kind]
    rng = np.random.default_rng(seed)
    patterns = np.random.default_rng(99).uniform(40, 215, (classes, *[1] * (len(shape) - 1), shape[-1]))

    def samples(count):
        y = rng.permutation(count) % classes
        x = (patterns[y] + rng.normal(0, 20, (count, *shape))).clip(0, 255)
        return Samples.of(x.astype(np.uint8 if kind == "image" else np.float32), y)

    names = tuple(f"class {number}" for number in range(classes))
    task = TaskSpec(kind=kind, shape=shape, mean=(128.0,) * shape[-1], std=(64.0,) * shape[-1], classes=names)
    return Dataset(task, samples(train), samples(held_out), samples(held_out))
