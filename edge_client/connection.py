"""Keeps an agent talking on a thread of its own, so that heartbeats go on however long training takes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from edge_client.agent import Agent
from edge_client.channel import link_for
from edge_client.identity import Identity
from fedmrl.wire.link import Reactor

T = TypeVar("T")


class Connection:
    def __init__(self, identity: Identity, agent: Agent) -> None:
        self._agent, self._changed = agent, threading.Condition()
        self._stopping = False
        self._error: Exception | None = None
        self._link = link_for(identity, self)
        self._reactor = Reactor(self._link)
        self._thread = threading.Thread(target=self._run, name="link", daemon=True)
        self._thread.start()

    @contextmanager
    def agent(self) -> Iterator[Agent]:
        """The agent, for a moment. What it then has to say is sent at once."""
        with self._changed:
            yield self._agent
        self._reactor.wake()

    def wait(self, until: Callable[[Agent], T], timeout: float | None = None) -> T:
        """What `until` gives, once that is true or the time is up. Raises what has ended the device's membership."""
        with self._changed:
            self._changed.wait_for(lambda: self._error or self._agent.refused or until(self._agent), timeout)
            if error := self._error or self._agent.refused:
                raise error
            return until(self._agent)

    def close(self, patience: float) -> None:
        """Give the aggregator a moment to hear the agent's last words."""
        with self._changed:
            if self._agent.orders and not self._agent.refused:
                self._changed.wait_for(lambda: self._agent.dismissed or not self._link.up, patience)
        self._stopping = True
        self._reactor.wake()
        self._thread.join(1)

    def connected(self, now: float) -> None:
        with self._changed:
            self._agent.connected(now)

    def receive(self, device: str, packet: bytes, now: float) -> None:
        with self._changed:
            self._agent.receive(device, packet, now)
            self._changed.notify_all()

    def tick(self, now: float) -> None:
        if self._link.up:  # While it is down the link itself says why, and there is nobody to talk to.
            with self._changed:
                self._agent.tick(now)

    def next_packet(self) -> tuple[str, bytes] | None:
        with self._changed:
            return self._agent.next_packet()

    def _run(self) -> None:
        try:
            with closing(self._reactor):
                while not self._stopping:
                    self._reactor.turn()
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
