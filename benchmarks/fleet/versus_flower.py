"""The time of a round with no training, here and on Flower's deployment runtime with its default settings.

Both exchange the same shared model uncompressed, with a process for each device, in a namespace with only loopback.
Ours runs with TLS and signatures, Flower with neither. Needs the `benchmark` extra.

python -m benchmarks.fleet.versus_flower [DEVICES] [FLOWER_ROUNDS]
"""

import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import numpy as np

import aggregator
from benchmarks.fleet.isolation import isolate
from benchmarks.fleet.load import CIFAR_100
from benchmarks.fleet.rig import Rig, listening, wait_for
from fedmrl.learner import first_shared_model
from fedmrl.recipes import RECIPES
from fedmrl.shared_model import SharedModel

_SUPERLINK = "127.0.0.1:8000"


def ours(rig: Rig, model: SharedModel, devices: int) -> list[float]:
    """When each round closed."""
    federation = aggregator.init(
        rig.folder / "fed", CIFAR_100, model=model, recipe="paper", rounds=11, min_clients=devices
    )
    server = rig.serve(federation, "--exit-when-done")
    for name, line in federation.invite([f"d{number}" for number in range(devices)]).items():
        rig.start_crowd(name, [line])
    assert server.wait(600) == 0 and {done.updates for done in federation.history()} == {devices}
    return [done.closed_at for done in federation.history()]


def flower(rig: Rig, model: SharedModel, devices: int, rounds: int) -> list[float]:
    np.savez(rig.folder / "model.npz", **model.weights)  # type: ignore[arg-type]
    (rig.folder / "config.toml").write_text(f'[superlink.here]\naddress = "{_SUPERLINK}"\ninsecure = true\n')
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    closings = rig.folder / "closings"
    closings.touch()
    with ExitStack() as stack:

        def start(name: str, *command: object) -> None:
            environment = os.environ | {"PATH": path, "FLWR_HOME": str(rig.folder)}
            process = rig.start(name, *command, env=environment, start_new_session=True)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)  # Each starts processes of its own.

        start("superlink", "flower-superlink", "--insecure", "--disable-runtime-dependency-installation")
        wait_for(lambda: listening(8000))
        for port in range(9100, 9100 + devices):
            start(f"node-{port}", "flower-supernode", "--insecure", "--superlink", _SUPERLINK, "--port", port)
        wait_for(lambda: all(map(listening, range(9100, 9100 + devices))), 600, pause=0.5)
        settings = f"folder='{rig.folder}' devices={devices} rounds={rounds}"
        start(
            "run", "flwr", "run", Path(__file__).with_name("flower_app"), "here", "--run-config", settings, "--stream"
        )
        try:
            wait_for(lambda: len(closings.read_text().splitlines()) == rounds, 15 * devices * rounds, pause=0.5)
        except TimeoutError:
            raise SystemExit(
                rig.log("superlink")[-2000:] + rig.log("node-9100")[-2000:] + rig.log("run")[-2000:]
            ) from None
    times, replies = np.loadtxt(closings, unpack=True)
    assert set(replies) == {devices}
    return list(times)


def main(devices: int = 20, flower_rounds: int = 4) -> None:
    isolate()
    model = first_shared_model(CIFAR_100, RECIPES["edge"], 0)
    print(f"{devices} devices, a model of {len(model.to_bytes()) / 1e6:.2f} MB; the first round is not counted")
    medians = []
    for name, run in {"fedmrl": ours, f"Flower {version('flwr')}": lambda *same: flower(*same, flower_rounds)}.items():
        with tempfile.TemporaryDirectory() as scratch, Rig(Path(scratch)) as rig:
            seconds = np.diff(run(rig, model, devices))
        medians.append(np.median(seconds))
        print(
            f"{name}: {medians[-1]:.2f} s a round (median of {len(seconds)}; {min(seconds):.2f} to {max(seconds):.2f})"
        )
    print(f"fedmrl takes {medians[0] / medians[1]:.3f} of Flower's time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
