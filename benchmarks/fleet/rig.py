"""Real processes around one federation's folder, all of them ended on the way out."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import httpx

from aggregator import Federation
from benchmarks.fleet import crowd
from fedmrl_cli.children import free_ports

T = TypeVar("T")
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
FEDMRL = (sys.executable, "-m", "fedmrl_cli")


def wait_for(condition: Callable[[], T], seconds: float = 120, pause: float = 0.05) -> T:
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(pause)
    return result


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def on_loopback(broker: str = "embedded") -> dict[str, Any]:
    """Settings for free ports, with the `embedded` broker or `mosquitto`."""
    port, http_port = free_ports(2)
    return {"http_port": http_port} | (
        {"port": port} if broker == "embedded" else {"broker": f"mqtts://127.0.0.1:{port}"}
    )


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._crowds: list[threading.Thread] = []
        self._stopping = False

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        for name in self.processes:
            self.kill(name)
        for thread in self._crowds:
            thread.join()

    def start(self, name: str, *command: object, **options: Any) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        return self.processes[name]

    def kill(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].wait()

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def serve(self, federation: Federation, *options: object) -> subprocess.Popen[bytes]:
        """Also starts Mosquitto, if the federation is set up for it."""
        if federation.settings.broker and federation.settings.own_authority and "mosquitto" not in self.processes:
            self.mosquitto(federation)
        return self.start("serve", *FEDMRL, "serve", federation.folder, *options)

    def mosquitto(self, federation: Federation) -> None:
        self.start("mosquitto", MOSQUITTO, "-c", federation.folder / "mosquitto" / "mosquitto.conf")
        wait_for(lambda: listening(federation.settings.address.port))

    def run_crowd(self, devices: list[crowd.LightDevice], stop: Callable[[], bool] = lambda: False) -> None:
        """On a thread of this process."""
        self._crowds.append(threading.Thread(target=crowd.run, args=(devices, lambda: self._stopping or stop())))
        self._crowds[-1].start()

    def start_crowd(self, name: str, lines: list[str]) -> subprocess.Popen[bytes]:
        """In a process of its own."""
        (self.folder / f"{name}.txt").write_text("\n".join(lines))
        return self.start(name, sys.executable, "-m", crowd.__name__, self.folder / f"{name}.txt")


def api_of(federation: Federation) -> httpx.Client:
    """A client with the token, once `serve` is connected to its broker."""
    wait_for(lambda: federation.status().broker_connected)
    url = f"http://127.0.0.1:{federation.settings.http_port}"
    return httpx.Client(
        base_url=url, headers={"Authorization": f"Bearer {federation.keys.token()}"}, timeout=60, trust_env=False
    )
