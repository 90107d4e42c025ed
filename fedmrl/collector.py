"""Keep Python's cycle collector away from loaded libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def sparing_libraries() -> Iterator[None]:
    """Collections within skip every object that exists now. Walking torch's takes over a tenth of a second."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
