"""Fetches updates to disk, a few hundred chunks at a time however many devices are ready.

A broker queues only so much for one subscriber (Mosquitto and EMQX: 1,000 messages) and drops the rest.
"""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

from fedmrl.errors import BadUpdate, FedMRLError
from fedmrl.files import make_folder
from fedmrl.wire.chunks import Fetch
from fedmrl.wire.envelope import CHUNK_SIZE
from fedmrl.wire.messages import Chunk, Manifest, Want

_CHUNKS_UNDER_WAY = 400


class Uploads:
    def __init__(self, folder: Path, bytes_per_second: float) -> None:
        self._folder = folder
        self._budget = min(_CHUNKS_UNDER_WAY, bytes_per_second / CHUNK_SIZE or _CHUNKS_UNDER_WAY)
        self._active: dict[str, Fetch] = {}
        self._waiting: OrderedDict[str, Fetch] = OrderedDict()
        make_folder(folder)
        self.clear()

    def __contains__(self, name: str) -> bool:
        return name in self._active or name in self._waiting

    def file(self, name: str) -> Path:
        return self._folder / f"{name}.update"

    def clear(self) -> None:
        """Devices keep their update until its round is over, so nothing here needs to survive a restart."""
        self._active.clear()
        self._waiting.clear()
        for file in self._folder.glob("*.update"):
            file.unlink()

    def begin(self, name: str, manifest: Manifest) -> None:
        fetch = self._active.get(name) or self._waiting.get(name)
        if not fetch or fetch.manifest != manifest:
            self.cancel(name)
            self.file(name).unlink(missing_ok=True)
            self._waiting[name] = Fetch(manifest)

    def cancel(self, name: str) -> None:
        self._waiting.pop(name, None)
        self._active.pop(name, None)

    def time_out(self, now: float) -> None:
        """A stalled device goes to the back of the line, and keeps the chunks that have come."""
        for name in [name for name, fetch in self._active.items() if fetch.time_out(now)]:
            self._waiting[name] = self._active.pop(name)

    def wants(self, now: float) -> Iterator[tuple[str, Want]]:
        """Give waiting devices their turn, as far as there is room."""
        room = self._budget - sum(fetch.expected for fetch in self._active.values()) if self._waiting else 0
        while self._waiting and room > 0:
            name, fetch = self._waiting.popitem(last=False)
            self._active[name] = fetch
            if want := fetch.want(now):
                yield name, want
            room -= fetch.expected

    def more(self, name: str, now: float) -> Want | None:
        return self._active[name].want(now) if name in self._active else None

    def receive(self, name: str, chunk: Chunk, data: memoryview, now: float) -> bytes | None:
        """The whole update, if this chunk completes it."""
        fetch = self._active.get(name) or self._waiting.get(name)
        if not fetch or (offset := fetch.accept(chunk, len(data), now)) is None:
            return None
        try:
            with os.fdopen(os.open(self.file(name), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(offset)
                file.write(data)
        except OSError as error:
            raise FedMRLError(
                f"{self.file(name)}: cannot be written ({error.strerror}). Every finished round is intact."
            ) from error
        if not fetch.complete:
            return None
        self.cancel(name)
        content = self.file(name).read_bytes()
        if hashlib.sha256(content).hexdigest() != fetch.manifest.sha256:
            raise BadUpdate("its content does not match its hash")
        return content
