"""`fedmrl` commands as child processes that cannot outlive their parent, even if it is killed outright."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from fedmrl.errors import FedMRLError


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Children:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        logs.mkdir(exist_ok=True)

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.kill()  # Every folder is made to survive this.
            process.communicate()

    def start(self, name: str, *arguments: object, **environment: str) -> None:
        command = [sys.executable, "-m", "fedmrl_cli.children", *map(str, arguments)]
        with (self._logs / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                start_new_session=True,
            )

    def running(self) -> set[str]:
        """Raises if one has failed."""
        for name, process in self._processes.items():
            if process.poll():
                raise self.failure(name)
        return {name for name, process in self._processes.items() if process.returncode is None}

    def failure(self, name: str) -> FedMRLError:
        log = self._logs / f"{name}.log"
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return FedMRLError(f"{name} failed: {last_line.removeprefix('error: ')} (see {log})")


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    from fedmrl_cli.main import main

    threading.Thread(target=_exit_with_parent, daemon=True).start()
    main()
