import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedmrl.data import ReadOptions, describe, image_store, read, read_each
from fedmrl.data.pixels import Unreadable, load_image
from fedmrl.errors import InputError
from tests.fedmrl.data.makers import contents, photo_folder

SHAPE = (32, 32, 3)


def picture():
    """Dark above and light below, so that any turn shows."""
    pixels = np.full((120, 80), 40, np.uint8)
    pixels[60:] = 255
    return Image.fromarray(pixels)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned a quarter clockwise
    picture().rotate(90, expand=True).convert("RGB").save(path, "JPEG", exif=exif, quality=95)


def transparent(path):
    pixels = np.zeros((120, 80, 4), np.uint8)
    pixels[:60] = (40, 40, 40, 255)
    Image.fromarray(pixels).save(path, "PNG")


SAVERS = {
    "turned.JPG": rotated,
    "iphone.HEIC": lambda path: shutil.copy(Path(__file__).with_name("turned.heic"), path),  # no encoder is installed
    "transparent.png": transparent,
    "grey.jpeg": lambda path: picture().save(path, quality=95),
    "cmyk.jpg": lambda path: picture().convert("CMYK").save(path, quality=95),
    "16 bit.png": lambda path: Image.fromarray(np.asarray(picture()).astype(np.uint16) * 257).save(path),
    "16 bit.TIFF": lambda path: Image.fromarray(np.asarray(picture()).astype(np.uint16) * 257).save(path),
    "palette.gif": lambda path: picture().convert("P").save(path),
    "größe 猫.webp": lambda path: picture().save(path, lossless=True),
    "really a png.jpg": lambda path: picture().save(path, "PNG"),
    "large.jpg": lambda path: picture().resize((3000, 4000), Image.Resampling.NEAREST).save(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_to_save_a_picture_reads_as_that_picture(name, tmp_path):
    SAVERS[name](tmp_path / name)
    expected = np.asarray(picture().resize((32, 32), Image.Resampling.BILINEAR), float)[..., None]
    found = load_image(tmp_path / name, SHAPE)
    assert found.shape == SHAPE and np.abs(found - expected).mean() < 1.5


@pytest.mark.filterwarnings("error")  # pytest resets the filter that the reader sets
@pytest.mark.parametrize("side", [9_000, 20_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    picture().save(path := tmp_path / "bomb.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(Unreadable, match="over the limit of 64 megapixels"):
        load_image(path, SHAPE)


def test_broken_files_are_named_and_litter_is_not(tmp_path):
    photo_folder(tmp_path)
    for litter in (".DS_Store", "cat/Thumbs.db", "cat/._0.png", "dog/desktop.ini"):
        (tmp_path / litter).write_text("x")
    (tmp_path / "cat/cut.png").write_bytes((tmp_path / "cat/0.png").read_bytes()[:900])
    (tmp_path / "dog/notes.txt").write_text("good boy")
    (tmp_path / "dog/gone.png").symlink_to(tmp_path / "nowhere")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    shutil.copy(tmp_path / "cat/0.png", tmp_path / "loose.png")
    for _ in range(2):
        data = read(tmp_path)
        assert [len(samples) for samples in data.splits.values()] == [20, 4, 4]
        reasons = {name.removeprefix(f"{tmp_path}/"): reason for name, reason in data.skipped}
        assert list(reasons) == ["cat/cut.png", "dog/gone.png", "dog/notes.txt", "loose.png"]
        assert "truncated" in reasons["cat/cut.png"] and reasons["loose.png"] == "not in a class folder"


def test_only_new_files_are_decoded_and_no_sample_changes_sides(tmp_path, monkeypatch):
    root = photo_folder(tmp_path / "photos")
    before = contents(read(root))
    decoded = []
    monkeypatch.setattr(image_store, "load_image", lambda *given: decoded.append(given) or load_image(*given))
    photo_folder(root, numbers=range(14, 19))
    data = read(root)
    assert len(decoded) == 10 and isinstance(data.train.x, np.memmap)
    assert all(before[split] < samples or before[split] == samples for split, samples in contents(data).items())

    grown = contents(data)
    for path in list(root.glob("*/*.png")):
        path.rename(path.with_name(f"renamed {path.name}"))
    shutil.copytree(root / "cat", root / "cat/copies")
    assert contents(read(root)) == grown
    assert contents(data) == grown  # an earlier mapping stays whole


def test_a_deleted_photo_leaves_the_cache_and_a_damaged_cache_is_rebuilt(tmp_path):
    root, state = photo_folder(tmp_path / "photos"), tmp_path / "state"
    read(root, state=state)
    gone = load_image(root / "cat/3.png", SHAPE).tobytes()
    (root / "cat/3.png").unlink()
    after = contents(read(root, state=state))
    (pixels,) = state.glob("*/*.pixels")
    assert gone not in pixels.read_bytes() and pixels.stat().st_size == 27 * 32 * 32 * 3
    pixels.write_bytes(b"cut")
    assert contents(read(root, state=state)) == after


def test_the_users_own_test_folder_is_the_test_split(tmp_path):
    photo_folder(tmp_path / "Train", numbers=range(10))
    photo_folder(tmp_path / "test", numbers=range(10, 13))
    data = read(tmp_path)
    assert [len(samples) for samples in data.splits.values()] == [16, 4, 6]
    assert {x for x, _ in contents(data)["test"]} == {load_image(p, SHAPE).tobytes() for p in tmp_path.glob("test/*/*")}


def test_train_beside_other_vehicles_is_a_class(tmp_path):
    assert read(photo_folder(tmp_path, ["car", "train"])).task.classes == ("car", "train")


def test_a_class_has_one_index_on_every_device(tmp_path):
    holdings = {"a": ["cat", "dog"], "b": ["Dog", "fox"], "c": [unicodedata.normalize("NFD", "émeu")]}
    for device, classes in holdings.items():
        photo_folder(tmp_path / device, classes)
    task = describe(None, ["fox", "émeu", "dog", "cat"], ReadOptions(image_size=32))
    assert [sorted(set(read(tmp_path / device, task).train.y)) for device in "abc"] == [[2, 3], [0, 2], [1]]

    clients = read_each(tmp_path)
    assert clients["a"].task.classes == ("cat", "dog", "fox", "émeu")
    assert all(contents(data) == contents(read(tmp_path / name, data.task)) for name, data in clients.items())


def test_an_unknown_class_is_named_with_its_folder(tmp_path):
    photo_folder(tmp_path, ["cat", "fox"])
    with pytest.raises(InputError, match=r"/fox: 'fox' is not one of this federation's classes \(cat, dog\)"):
        read(tmp_path, describe(None, ["cat", "dog"]))


def test_photos_get_more_pixels_than_thumbnails_and_are_not_mirrored_unasked(tmp_path):
    photos = read(photo_folder(tmp_path / "photos", numbers=range(2), size=(400, 300))).task
    assert (photos.shape, photos.flip) == ((64, 64, 3), False)
    assert read(photo_folder(tmp_path / "thumbnails", numbers=range(2))).task.shape == SHAPE


def test_too_many_classes_are_refused_before_any_decoding(tmp_path, monkeypatch):
    for number in range(1001):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "a.png").touch()
    monkeypatch.delattr(image_store, "load_image")
    with pytest.raises(InputError, match="1,001 class folders, over the limit of 1,000"):
        read(tmp_path)
