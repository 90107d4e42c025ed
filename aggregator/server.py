"""`serve`: the hub on a thread of its own, beside the HTTP API and the embedded broker on an event loop."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from aggregator.api import build_app
from aggregator.federation import Federation
from aggregator.hub import Hub
from aggregator.keys import BROKER_FILES
from fedmrl.collector import sparing_libraries
from fedmrl.errors import InputError
from fedmrl.files import hold_folder
from fedmrl.wire.access import Address, BrokerAccess, down_topic, up_topic
from fedmrl.wire.link import Link, Reactor

log = logging.getLogger(__name__)

_REMINDER_SECONDS = {True: 60, False: 5}
"""How long it waits, in a round and outside one, before it says for what."""


def serve(folder: Path | str, *, exit_when_done: bool = False, **changes: Any) -> None:
    """Run the federation until interrupted. `changes` are keys of federation.toml, and are written there."""
    with ExitStack() as stack:
        federation = stack.enter_context(Federation(folder))
        settings = federation.settings_with(changes)
        stack.enter_context(hold_folder(federation.folder))
        dashboard = Address(settings.http_host, settings.http_port)
        web = stack.enter_context(_listen(dashboard, "the dashboard", "http_port"))
        access, mqtt = federation.keys.own_access(federation.settings), None
        if not settings.broker:
            everywhere = Address("::" if socket.has_dualstack_ipv6() else "0.0.0.0", settings.port)
            here = settings.address if settings.address.loopback else everywhere
            mqtt = stack.enter_context(_listen(here, "the broker", "port"))
            access = access.model_copy(update={"url": (here if here.loopback else Address("127.0.0.1", here.port)).url})
        federation.change(**changes)
        # The hub has a connection of its own to the store: that is how it notices what the API changes.
        hub = Hub(stack.enter_context(Federation(folder)), time.monotonic())
        log.info("Dashboard: http://%s/login?token=%s", dashboard.authority, federation.keys.token())
        log.info("Broker: %s%s", settings.address.url, "" if settings.broker else " (embedded)")
        asyncio.run(_run(federation, _Relay(hub, federation.id, access, exit_when_done), web, mqtt))


class _Relay(threading.Thread):
    """Joins the hub to the broker. As a daemon, it cannot delay an exit while it waits for a dead host."""

    def __init__(self, hub: Hub, federation: str, access: BrokerAccess, exit_when_done: bool) -> None:
        super().__init__(name="hub", daemon=True)
        self.stopping = False
        self.error: Exception | None = None
        self._hub, self._exit_when_done = hub, exit_when_done
        self._link = Link(access, hub, up_topic(federation, "+"), partial(down_topic, federation))

    def run(self) -> None:
        said, since, reminded = "", 0.0, False
        try:
            with closing(Reactor(self._link)) as reactor:
                while not self.stopping and not (
                    self._exit_when_done and self._hub.nobody_is_waiting(time.monotonic())
                ):
                    reactor.turn()
                    self._hub.broker_connected = self._link.up
                    if (doing := self._hub.doing) != said:
                        said, since, reminded = doing, time.monotonic(), False
                    elif not reminded and time.monotonic() > since + _REMINDER_SECONDS[bool(self._hub.rounds.attempt)]:
                        log.info("%s%s.", doing[:1].upper(), doing[1:])
                        reminded = True
                self._hub.save(time.monotonic())
                if not self.stopping:
                    time.sleep(0.2)  # The last device's dismissal is still on its way through the broker.
        except Exception as error:
            self.error = error


class _WebServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """A signal ends `serve` by its return, so that the hub and the broker are shut down in order."""
        with super().capture_signals():
            yield
            self._captured_signals.clear()


async def _run(federation: Federation, relay: _Relay, web: socket.socket, mqtt: socket.socket | None) -> None:
    config = uvicorn.Config(
        build_app(federation),
        log_config=None,
        log_level="error",
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=1,
    )
    server = _WebServer(config)
    async with AsyncExitStack() as stack:
        if mqtt:
            from aggregator.broker import embedded_broker

            files, retired = federation.folder / BROKER_FILES, federation.store.retired_serials
            await stack.enter_async_context(embedded_broker(mqtt, files, federation.id, retired))
        stack.enter_context(sparing_libraries())  # a collection stalls the API
        relay.start()
        serving = asyncio.create_task(server.serve([web]))
        while relay.is_alive() and not serving.done():
            await asyncio.wait([serving], timeout=0.1)
        relay.stopping = server.should_exit = True
        await serving
        await asyncio.to_thread(relay.join, 3)
    if relay.error:
        raise relay.error
    federation.store.set_activity(None)


def _listen(address: Address, what: str, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address[:2], family=family, backlog=1024, dualstack_ipv6=address.host == "::")
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {address.authority} for {what}: {cause}. Stop what uses that port, or choose another "
            f"with --{setting.replace('_', '-')}."
        ) from None
    # Accepted sockets inherit this. asyncio would set it itself only on sockets that it has made.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
