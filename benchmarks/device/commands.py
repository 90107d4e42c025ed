"""The real `fedmrl` commands as processes, with their time, memory and processor use watched from outside."""

import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from edge_client.profile import memory_in_use
from fedmrl_cli.children import free_ports

POLL_SECONDS = 0.005


class Watched:
    def __init__(self, *arguments: object) -> None:
        self._out, self._err = tempfile.TemporaryFile("w+"), tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._start = time.perf_counter()
        self.process = psutil.Popen(
            [sys.executable, "-m", "fedmrl_cli", *map(str, arguments)], stdout=self._out, stderr=self._err
        )
        self.seconds = self.peak_mb = self.peak_cores = 0.0
        """Anonymous memory at its highest, and the most cores that were busy over any one second."""
        self._mark = (0.0, 0.0)

    def running(self) -> bool:
        if self.process.poll() is not None:
            return False
        self.seconds = time.perf_counter() - self._start
        with suppress(psutil.NoSuchProcess):
            self.peak_mb = max(self.peak_mb, memory_in_use(self.process) / 1e6)
            if self.seconds > self._mark[0] + 1:
                busy = sum(self.process.cpu_times()[:2])
                self.peak_cores = max(self.peak_cores, (busy - self._mark[1]) / (self.seconds - self._mark[0]))
                self._mark = (self.seconds, busy)
        return True

    def output(self) -> tuple[str, str]:
        self._out.seek(0)
        self._err.seek(0)
        return self._out.read(), self._err.read()


def finish(*commands: Watched, fails: bool = False) -> None:
    while True:
        running = [command.running() for command in commands]
        for command in commands:
            if command.process.returncode and not fails:
                raise SystemExit(command.output()[1])
        if not any(running):
            return
        time.sleep(POLL_SECONDS)


def run(*arguments: object, fails: bool = False) -> Watched:
    finish(command := Watched(*arguments), fails=fails)
    return command


def federate(folder: Path, init: Sequence[object], devices: Mapping[str, Sequence[object]]) -> dict[str, Watched]:
    """A live federation on loopback, to its end. `devices` are the options of each one's `client`."""
    port, http_port = free_ports(2)
    run("init", folder / "fed", "--port", port, "--http-port", http_port, *init)
    invitations = run("invite", folder / "fed", *devices).output()[0].splitlines()
    with ExitStack() as cleanup:

        def start(*arguments: object) -> Watched:
            command = Watched(*arguments)
            cleanup.callback(lambda: command.running() and command.process.terminate())
            return command

        server = start("serve", folder / "fed", "--min-clients", len(devices), "--exit-when-done")
        clients = {
            name: start("client", folder / name, "--invite", line, *options)
            for (name, options), line in zip(devices.items(), invitations, strict=True)
        }
        finish(server, *clients.values())
    return clients
