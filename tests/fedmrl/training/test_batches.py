import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from fedmrl.data.samples import Samples
from fedmrl.recipes import recipe_for
from fedmrl.training import augment
from fedmrl.training.batches import BatchSource, batch_sizes
from tests.synthetic import dataset

CPU = torch.device("cpu")


def images(count=200):
    return torch.rand(count, 16, 24, 3, generator=torch.Generator().manual_seed(0)) + 1


def test_about_half_of_the_images_are_mirrored_and_the_rest_are_untouched():
    before, after = images(), images()
    augment.flip_(after, np.random.default_rng(0))
    mirrored = (after == before.flip(2)).flatten(1).all(1)
    assert torch.equal(after[~mirrored], before[~mirrored])
    assert 75 < mirrored.sum() < 125


def test_erasing_blanks_one_rectangle_of_the_papers_size():
    before, after = images(), images()
    augment.erase_(after, 0.5, np.random.default_rng(0))
    blank = (after == 0).all(3)
    assert torch.equal(after[~blank], before[~blank])
    assert torch.equal(blank, blank.any(2, keepdim=True) & blank.any(1, keepdim=True))
    areas = blank.float().mean((1, 2))
    assert 75 < (areas > 0).sum() < 125
    assert 0.025 < areas[areas > 0].min() < 0.06
    assert 0.17 < areas.max() < 0.24


def test_every_shift_is_a_crop_of_the_padded_image_and_all_offsets_occur():
    before = images(400)
    after, padded = augment.shift(before, 0.125, np.random.default_rng(0)), F.pad(before, (0, 0, 3, 3, 2, 2))
    crops = [padded[:, down : down + 16, across : across + 24] for down in range(5) for across in range(7)]
    matches = torch.stack([(after == crop).flatten(1).all(1) for crop in crops])
    assert (matches.sum(0) == 1).all()
    assert matches.any(1).all()


@settings(derandomize=True, deadline=None)
@given(st.integers(2, 700), st.integers(2, 130), st.booleans())
def test_an_epochs_batches_hold_all_samples_and_never_just_one(count, batch_size, even):
    sizes = batch_sizes(count, batch_size, even)
    assert sum(sizes) == count
    assert 2 <= min(sizes) <= max(sizes) <= batch_size + 1


@pytest.mark.parametrize("kind", ["image", "series", "table"])
def test_each_epoch_shows_every_sample_once_normalised_with_its_label(kind):
    task, count = dataset(kind).task, 250
    x = np.broadcast_to(np.arange(count).reshape(-1, *[1] * len(task.shape)), (count, *task.shape))
    samples = Samples.of(x.astype(np.uint8 if kind == "image" else np.float32), np.arange(count))
    recipe = recipe_for("paper", epochs=2, erase=0, shift=0)

    batches = list(BatchSource(samples, task, CPU).shuffled(recipe, 1.0, torch.float32, np.random.default_rng(0)))

    assert [len(y) for _, y in batches] == [64, 64, 64, 58] * 2
    x, y = map(torch.cat, zip(*batches, strict=True))
    assert x.shape[1:] == (task.shape[-1], *task.shape[:-1])
    assert torch.equal(x.flatten(1), ((y[:, None] - 128) / 64).expand_as(x.flatten(1)))
    assert sorted(y[:count].tolist()) == sorted(y[count:].tolist()) == list(range(count))
    assert not torch.equal(y[:count], y[count:])


def test_less_work_is_fewer_steps():
    data, recipe = dataset(train=100), recipe_for("paper", epochs=2, batch_size=10)
    source = BatchSource(data.train, data.task, CPU)
    steps = [len(list(source.shuffled(recipe, w, torch.float32, np.random.default_rng(0)))) for w in (1, 0.65, 0.001)]
    assert steps == [20, 13, 1]
