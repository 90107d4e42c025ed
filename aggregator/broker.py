"""The embedded broker: amqtt, behind a gate that makes up for what it does not enforce.

amqtt by itself reads packets of any size into unbounded queues, lets wills and retained messages skip its topic
rules, never drops a silent client, and lets a second login under one id disturb the first. None of that gets past the
gate, and TLS turns away whoever has no certificate from the federation before a byte of MQTT is read.
"""

import asyncio
import io
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from amqtt.adapters import BufferReader, ReaderAdapter, StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.contexts import Action
from amqtt.errors import AMQTTError, MQTTError, NoDataError
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.packet import PUBLISH, MQTTFixedHeader
from amqtt.plugins.base import BaseAuthPlugin, BaseTopicPlugin
from amqtt.session import Session

from aggregator.mosquitto import LARGEST_MQTT_PACKET
from fedmrl.errors import InputError
from fedmrl.wire.access import down_topic, up_topic
from fedmrl.wire.link import KEEPALIVE
from fedmrl.wire.messages import AGGREGATOR

_BACKLOG = 64
_UNSENT_BYTES = {True: 32 * 2**20, False: 2**20}
"""What may wait for the aggregator, and for one device. Past it messages are dropped, as on any broker."""
_RETAIN_OR_QOS_2 = 0b0101
_BROKEN = (OSError, ValueError, AMQTTError, MQTTError, NoDataError, asyncio.TimeoutError)


def _certified_name(tls: ssl.SSLObject) -> str:
    return str(tls.getpeercert()["subject"][0][0][1])  # type: ignore[index]


class TopicRules(BaseAuthPlugin, BaseTopicPlugin):
    """The same rules as in the Mosquitto configuration."""

    @dataclass
    class Config:
        federation: str

    async def authenticate(self, *, session: Session) -> bool:
        session.username = _certified_name(session.ssl_object)
        return True

    async def topic_filtering(self, *, session: Session, topic: str, action: Action) -> bool:
        aggregator = session.username == AGGREGATOR
        direction = down_topic if aggregator == (action == Action.PUBLISH) else up_topic
        if aggregator:
            return topic.startswith(direction(self.config.federation, ""))
        return topic == direction(self.config.federation, session.username)


class _Unprinted(bytes):
    """amqtt formats each message for its debug log even when that is off, and spends a quarter of its time so."""

    def __repr__(self) -> str:
        return f"<{len(self)} bytes>"


class _Broker(Broker):
    async def _broadcast_message(self, session: Session, topic: str, data: bytes, force_qos: int | None = None) -> None:
        await super()._broadcast_message(session, topic, _Unprinted(data), force_qos)

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        # amqtt never resends, so at QoS 1 it would only hold each message in memory until it is acknowledged.
        return await super().add_subscription((subscription[0], 0), session)

    async def _topic_filtering(self, session: Session, topic: str, action: Action) -> bool:
        # The subscription was checked. Asking a plugin again would suspend amqtt in its walk over all subscriptions,
        # and it loses the message if a client comes or goes meanwhile.
        return action == Action.RECEIVE or await super()._topic_filtering(session, topic, action)

    def is_behind(self, client_id: str) -> bool:
        session, _ = self.sessions.get(client_id, (None, None))
        own = session.delivered_message_queue.qsize() if session else 0
        return own > 4 or self._broadcast_queue.qsize() > _BACKLOG

    async def forget(self, client_id: str) -> None:
        await self._cleanup_session(client_id)


class _Connection(StreamWriterAdapter, ReaderAdapter):
    """What amqtt sees of one client: whole packets that it can afford, and a writer that never makes it wait."""

    def __init__(self, broker: _Broker, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(writer)
        self._broker, self._reader, self._transport = broker, reader, writer.transport
        tls = writer.get_extra_info("ssl_object")
        self.name, self.serial = _certified_name(tls), f"{int(tls.getpeercert()['serialNumber'], 16):x}"
        self.client_id, self.heard = "", time.monotonic()
        self._packet = io.BytesIO()

    async def login(self) -> ConnectPacket:
        await self._next_packet()
        return await ConnectPacket.from_stream(BufferReader(self._packet.getvalue()))

    async def read(self, n: int = -1) -> bytes:
        if data := self._packet.read(n):
            return data
        while self._broker.is_behind(self.client_id):
            await asyncio.sleep(0.002)
        try:
            await self._next_packet()
        except _BROKEN:
            self.abort()
        return self._packet.read(n)

    async def _next_packet(self) -> None:
        header = await MQTTFixedHeader.from_stream(StreamReaderAdapter(self._reader))
        if not header or header.remaining_length > LARGEST_MQTT_PACKET or self._transport.is_closing():
            raise ConnectionAbortedError
        if header.packet_type == PUBLISH and header.flags & _RETAIN_OR_QOS_2:
            raise ConnectionAbortedError
        try:
            self._packet = io.BytesIO(header.to_bytes() + await self._reader.readexactly(header.remaining_length))
        except asyncio.IncompleteReadError:
            raise ConnectionAbortedError from None
        self.heard = time.monotonic()

    def feed_eof(self) -> None:
        self.abort()

    def write(self, data: bytes) -> None:
        if self._transport.is_closing():
            return
        with suppress(AttributeError):  # On Python 3.10, a TLS transport whose peer is gone is not yet "closing".
            unsent, limit = self._transport.get_write_buffer_size(), _UNSENT_BYTES[self.name == AGGREGATOR]
            if unsent > 2 * limit:
                self.abort()
            elif unsent < limit or data[0] >> 4 != PUBLISH:
                self._transport.write(data)

    async def drain(self) -> None:
        pass

    async def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        with suppress(AttributeError):  # asyncio's TLS transport fails so when it is already closed.
            self._transport.abort()


class _Gate:
    def __init__(self, broker: _Broker, retired: Callable[[], Collection[str]]) -> None:
        self._broker, self._retired = broker, retired
        self.connections: dict[_Connection, asyncio.Task[None] | None] = {}

    async def admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = _Connection(self._broker, reader, writer)
        self.connections[connection] = asyncio.current_task()
        try:
            login = await connection.login()
            taken = any(other.client_id == login.client_id for other in self.connections)
            if taken or login.will_flag or not login.clean_session_flag or connection.serial in self._retired():
                writer.write(ConnackPacket.build(0, NOT_AUTHORIZED).to_bytes())
                await asyncio.sleep(0.5)
                return
            connection.client_id = login.client_id
            for oldest in [other for other in self.connections if other.serial == connection.serial][:-4]:
                oldest.abort()
            await self._broker.external_connected(connection, connection, "default")
        except _BROKEN:
            pass
        finally:
            connection.abort()
            await self._broker.forget(connection.client_id)
            del self.connections[connection]

    async def patrol(self) -> None:
        """Drop silent clients, and revoked ones after the second in which the aggregator tells them why."""
        while True:
            retired = set(self._retired())
            await asyncio.sleep(1)
            for connection in self.connections:
                if connection.serial in retired or time.monotonic() > connection.heard + 1.5 * KEEPALIVE:
                    connection.abort()


@asynccontextmanager
async def embedded_broker(
    listener: socket.socket, files: Path, federation: str, retired: Callable[[], Collection[str]]
) -> AsyncIterator[None]:
    """`files` holds ca.pem and broker.pem. `retired` gives the serial numbers of certificates that no longer count."""
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)  # It reports each lost connection as an error.
    try:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=files / "ca.pem")
        tls.load_cert_chain(files / "broker.pem")
    except OSError as error:
        raise InputError(f"{files / 'broker.pem'}: cannot be used ({error}). Restore it from a backup.") from None
    tls.verify_mode = ssl.CERT_REQUIRED
    broker = _Broker(
        {
            "listeners": {"default": {"type": "external"}},
            "plugins": {f"{__name__}.{TopicRules.__name__}": {"federation": federation}},
        }
    )
    await broker.start()
    gate = _Gate(broker, retired)
    server = await asyncio.start_server(gate.admit, sock=listener, ssl=tls, backlog=1024)
    patrol = asyncio.create_task(gate.patrol())
    try:
        yield
    finally:
        patrol.cancel()
        server.close()
        for connection in gate.connections:
            connection.abort()
        if tasks := [task for task in gate.connections.values() if task]:
            await asyncio.wait(tasks, timeout=2)
        await broker.shutdown()
