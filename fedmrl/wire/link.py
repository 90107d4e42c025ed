"""Carries an endpoint's packets over MQTT, and reconnects for ever.

paho runs here without its own thread or queue. Packets are taken from the endpoint only when the socket has room, and
handed to it as they are read, so neither direction can pile up in memory.
"""

import logging
import random
import secrets
import selectors
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from fedmrl.wire.access import Address, BrokerAccess
from fedmrl.wire.pacing import Pace

log = logging.getLogger(__name__)

KEEPALIVE = 60
TICK = 0.25
LONGEST_BACKOFF = 15.0
_UNACKNOWLEDGED = 64


class Endpoint(Protocol):
    """One side of the protocol. `now` is a monotonic clock, and `device` the last level of the topic."""

    def connected(self, now: float) -> None: ...
    def receive(self, device: str, packet: bytes, now: float) -> None: ...
    def next_packet(self) -> tuple[str, bytes] | None: ...
    def tick(self, now: float) -> bool | None:
        """True asks for another tick at once."""


@dataclass(frozen=True)
class Trouble:
    step: Literal["broker", "tls", "credentials"]
    text: str


class Link:
    def __init__(
        self, access: BrokerAccess, endpoint: Endpoint, subscription: str, topic_for: Callable[[str], str]
    ) -> None:
        self.up = False
        self.trouble: Trouble | None = None
        self._address = Address.parse(access.url)
        self._login, self._tls = access.login, access.tls_context()
        self._pace = Pace(access.messages_per_second, access.bytes_per_second)
        self._endpoint, self._subscription, self._topic_for = endpoint, subscription, topic_for
        self._client: mqtt.Client | None = None
        self._socket: Any = None
        self._refusal: Trouble | None = None
        self._unacknowledged = 0
        self._progress_at = 0.0
        self._backoff, self._retry_at = 0.5, 0.0

    def service(self, selector: selectors.BaseSelector) -> float:
        """Do all that needs no waiting. Returns how soon to call again if the socket stays quiet."""
        if not self._client and time.monotonic() >= self._retry_at:
            self._connect(selector)
        if self._client:
            self._read(self._client)
        while self._endpoint.tick(time.monotonic()):
            pass
        if not (client := self._client):
            return TICK
        self._write(client)
        client.loop_misc()
        stuck = (self._unacknowledged or not self.up) and time.monotonic() > self._progress_at + KEEPALIVE
        if self._refusal or stuck or not client.socket():
            self._fail(self._refusal or self._why_closed())
            self.close(selector)
            return TICK
        selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE * client.want_write(), self)
        return self._pace.delay(time.monotonic()) or TICK

    def close(self, selector: selectors.BaseSelector) -> None:
        if self._client:
            selector.unregister(self._socket)
            self._client.disconnect()
            if open_socket := self._client.socket():
                open_socket.close()
        self._client, self.up = None, False

    def _connect(self, selector: selectors.BaseSelector) -> None:
        # A new client each time: paho would resend what the old one had queued, and nobody can guess the new id.
        client = mqtt.Client(CallbackAPIVersion.VERSION2, secrets.token_hex(11), reconnect_on_failure=False)
        client.max_inflight_messages = 0
        client.connect_timeout = 10
        client.username_pw_set(self._login.username, self._login.password)
        if self._tls:
            client.tls_set_context(self._tls)
        client.on_connect = lambda client, _data, _flags, code, _properties: self._on_connect(client, code)
        client.on_subscribe = lambda _client, _data, _id, codes, _properties: self._on_subscribe(codes[0])
        client.on_publish = lambda *_: self._on_acknowledged()
        client.on_message = lambda _client, _data, message: self._on_message(message)
        try:
            client.connect(self._address.host, self._address.port, KEEPALIVE)
        except ssl.SSLCertVerificationError as error:
            self._fail(Trouble("tls", f"has a certificate that cannot be trusted ({error.verify_message})"))
        except ssl.SSLError as error:
            self._fail(Trouble("tls", f"did not complete a TLS handshake ({error.reason})"))
        except OSError as error:
            self._fail(Trouble("broker", f"cannot be reached ({error.strerror or error})"))
        else:
            connection: Any = client.socket()
            if connection is None:
                self._fail(self._why_closed())
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._client, self._socket, self._refusal = client, connection.fileno(), None
            self._unacknowledged, self._progress_at = 0, time.monotonic()
            selector.register(self._socket, selectors.EVENT_READ, self)

    def _read(self, client: mqtt.Client) -> None:
        # Bytes that TLS has already decrypted would never wake the selector.
        client.loop_read()
        while isinstance(connection := client.socket(), ssl.SSLSocket) and connection.pending():
            client.loop_read()

    def _write(self, client: mqtt.Client) -> None:
        client.loop_write()
        while self.up and not client.want_write() and self._unacknowledged < _UNACKNOWLEDGED:
            now = time.monotonic()
            if self._pace.delay(now) or not (outgoing := self._endpoint.next_packet()):
                return
            if not self._unacknowledged:
                self._progress_at = now
            self._unacknowledged += 1
            self._pace.spend(len(outgoing[1]), now)
            client.publish(self._topic_for(outgoing[0]), outgoing[1], qos=1)

    def _on_connect(self, client: mqtt.Client, code: ReasonCode) -> None:
        if code.is_failure:
            self._refusal = Trouble("credentials", f"refused the login ({code}): it may be wrong, replaced or revoked")
        else:
            client.subscribe(self._subscription, qos=1)

    def _on_subscribe(self, code: ReasonCode) -> None:
        if code.is_failure:
            self._refusal = Trouble("credentials", f"does not let this login subscribe to {self._subscription}")
            return
        if self.trouble:
            log.info("Connected to the broker at %s.", self._address.url)
        self.up, self.trouble = True, None
        self._endpoint.connected(time.monotonic())

    def _on_acknowledged(self) -> None:
        self._unacknowledged -= 1
        self._progress_at, self._backoff = time.monotonic(), 0.5

    def _on_message(self, message: mqtt.MQTTMessage) -> None:
        self._endpoint.receive(message.topic.rpartition("/")[2], bytes(message.payload), time.monotonic())

    def _why_closed(self) -> Trouble:
        if self.up:
            return Trouble("broker", "dropped the connection")
        return Trouble("credentials", "hung up during the login: it may not accept this certificate, or may need TLS")

    def _fail(self, trouble: Trouble) -> None:
        wait = self._backoff * random.uniform(0.5, 1)
        if trouble != self.trouble or self._backoff < LONGEST_BACKOFF:
            log.warning("The broker at %s %s. Retrying in %.1f s.", self._address.url, trouble.text, wait)
        self.trouble, self._retry_at = trouble, time.monotonic() + wait
        self._backoff = min(2 * self._backoff, LONGEST_BACKOFF)


class Reactor:
    """Drives any number of links from the thread that calls `turn`. Other threads may only `wake` it."""

    def __init__(self, *links: Link) -> None:
        self._selector = selectors.DefaultSelector()
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._due = dict.fromkeys(links, 0.0)

    def turn(self) -> None:
        for key, _ in self._selector.select(max(0.0, min(self._due.values()) - time.monotonic())):
            if key.data:
                self._due[key.data] = 0.0
            else:
                self._bell.recv(4096)
                self._due = dict.fromkeys(self._due, 0.0)
        now = time.monotonic()
        for link, due in self._due.items():
            if due <= now:
                self._due[link] = link.service(self._selector) + time.monotonic()

    def wake(self) -> None:
        with suppress(OSError):  # Full or closed: either way there is nobody left to wake.
            self._button.send(b"!")

    def close(self) -> None:
        for link in self._due:
            link.close(self._selector)
        for resource in (self._selector, self._bell, self._button):
            resource.close()
