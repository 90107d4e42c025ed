import errno

import pytest

from edge_client.client import cause_of
from fedmrl.errors import Diverged, FedMRLError, InputError


def caused_by(cause):
    error = FedMRLError("/home/ann/device: cannot be written")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (RuntimeError("cnn-3: shapes 64x1000 and 500x10"), "RuntimeError; see the device's log"),
        (InputError("/home/ann/photos/fox: not a class"), "its data or options were refused; see the device's log"),
        (Diverged("cnn-3 diverged"), "the loss diverged"),
        (caused_by(MemoryError("cnn-3")), "out of memory"),
        (caused_by(OSError(errno.ENOSPC, "No space left on device", "/home/ann")), "No space left on device"),
    ],
)
def test_the_operator_learns_an_errors_kind_but_no_path_or_architecture(error, told):
    assert cause_of(error) == told
