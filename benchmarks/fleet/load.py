"""A round's exchange with many light devices, all selected: its time, the aggregator's memory, the API's latency.

python -m benchmarks.fleet.load [DEVICES] [mosquitto|embedded] [RECIPE]
"""

import resource
import sys
import tempfile
import time
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import psutil

import aggregator
from benchmarks.fleet.rig import Rig, api_of, on_loopback, wait_for
from fedmrl.task import TaskSpec

CIFAR_100 = TaskSpec(kind="image", shape=(32, 32, 3), mean=(0,) * 3, std=(1,) * 3, classes=tuple(map(str, range(100))))
ROUNDS = 3
_ROUTES = ["/api/status", "/api/devices", "/api/rounds", "/metrics", "/healthz"]


def main(devices: int = 1000, broker: str = "mosquitto", recipe: str = "edge") -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as scratch, Rig(Path(scratch)) as rig:
        settings = on_loopback(broker) | {"recipe": recipe, "rounds": ROUNDS, "min_clients": devices}
        federation = aggregator.init(rig.folder / "fed", CIFAR_100, **settings)
        began = time.monotonic()
        lines = list(federation.invite([f"d{number}" for number in range(devices)]).values())
        print(f"{devices} invitations in {time.monotonic() - began:.1f} s")
        server = psutil.Process(rig.serve(federation).pid)
        api, began = api_of(federation), time.monotonic()
        for first in range(0, devices, 250):
            rig.start_crowd(f"crowd-{first}", lines[first : first + 250])
        wait_for(lambda: federation.status().current or federation.history(), pause=0.25)
        print(f"all online in {time.monotonic() - began:.1f} s")

        latencies: dict[str, list[float]] = {route: [] for route in _ROUTES}
        peak, routes, give_up = 0, cycle(_ROUTES), time.monotonic() + 600
        while len(federation.history()) < ROUNDS and time.monotonic() < give_up:
            route, began = next(routes), time.monotonic()
            api.get(route).raise_for_status()
            latencies[route].append(1000 * (time.monotonic() - began))
            peak = max(peak, server.memory_info().rss)
            time.sleep(0.03)

        for done in federation.history():
            traffic = f"{done.bytes_down / 1e6:.0f} MB down, {done.bytes_up / 1e6:.0f} MB up"
            print(f"round {done.round}: {done.updates} of {done.selected} updates in {done.seconds:.1f} s, {traffic}")
        closings = np.diff([done.closed_at for done in federation.history()])
        print(f"from one round's close to the next, with averaging and saving: {closings.max():.1f} s at most")
        print(f"aggregator's peak memory: {peak / 1e6:.0f} MB")
        latencies["all"] = list(chain(*latencies.values()))
        for route, times in latencies.items():
            median, tail = np.percentile(times, [50, 99])
            print(f"{route}: median {median:.0f} ms, p99 {tail:.0f} ms, of {len(times)} requests")


if __name__ == "__main__":
    main(*[int(text) if text.isdecimal() else text for text in sys.argv[1:]])  # type: ignore[arg-type]
