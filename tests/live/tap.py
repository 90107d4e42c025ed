"""A TCP relay on loopback that records all that passes, and can cut a connection."""

import socket
import threading
from contextlib import suppress


class Tap:
    def __init__(self, port):
        self.streams = []
        """What was sent each way on each connection, as (towards the broker, bytes)."""
        self.cut_after = None
        """The first connection that has sent the broker this many bytes is cut."""
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=(self._listener.accept()[0],), daemon=True).start()

    def _join(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as broker:
            back = threading.Thread(target=self._copy, args=(broker, client, False), daemon=True)
            back.start()
            self._copy(client, broker, True)
            back.join()

    def _copy(self, source, sink, up):
        self.streams.append((up, recorded := bytearray()))
        with suppress(OSError):
            while data := source.recv(16384):
                recorded += data
                if up and self.cut_after and len(recorded) > self.cut_after:
                    self.cut_after = None
                    break
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def mqtt_packets(stream):
    """The type and the rest of each whole packet."""
    at = 0
    while at < len(stream):
        kind, length, shift, at = stream[at] >> 4, 0, 0, at + 1
        while True:
            byte, at = stream[at], at + 1
            length, shift = length | (byte & 127) << shift, shift + 7
            if byte < 128:
                break
        yield kind, bytes(stream[at : at + length])
        at += length
