"""Memory, threads, descriptors and disk over many rounds: one real device, two light ones, and one offline throughout.

python -m benchmarks.fleet.soak [ROUNDS]
"""

import sys
import tempfile
from pathlib import Path

import psutil

import aggregator
from benchmarks.fleet import digits
from benchmarks.fleet.rig import Rig, on_loopback, wait_for
from edge_client.profile import memory_in_use


def usage(pid: int, folder: Path) -> str:
    process = psutil.Process(pid)
    sizes = [file.stat().st_size for file in folder.rglob("*") if file.is_file()]
    return (
        f"{memory_in_use(process) / 1e6:4.0f} MB anonymous, {process.num_threads():2} threads, "
        f"{process.num_fds():2} descriptors, {len(sizes):2} files of {sum(sizes) / 1e6:5.1f} MB"
    )


def main(rounds: int = 1000) -> None:
    with tempfile.TemporaryDirectory() as scratch, Rig(Path(scratch)) as rig:
        task = digits.share_out(rig.folder, shares=48)["cy"].task
        settings = {"recipe": "edge", "epochs": 1, "rounds": 2 * rounds, "min_clients": 3}
        federation = aggregator.init(rig.folder / "fed", task, **settings, **on_loopback())
        lines = federation.invite(["cy", "light-1", "light-2", "offline"])
        federation.pause()
        rig.serve(federation)
        rig.start_crowd("offline", [lines["offline"]])
        wait_for(lambda: "idle" in federation.status().states, 600)
        rig.kill("offline")
        wait_for(lambda: "offline" in federation.status().states, 600)
        rig.start("cy", *digits.client(rig.folder, "cy", lines["cy"]))
        rig.start_crowd("light", [lines["light-1"], lines["light-2"]])
        for mark in (rounds // 10, rounds // 4, rounds // 2, 3 * rounds // 4, rounds):
            federation.resume()
            wait_for(lambda mark=mark: federation.status().round >= mark, 1800)  # type: ignore[misc]
            federation.pause()
            wait_for(lambda: federation.status().doing == "paused", 600)
            print(f"round {federation.status().round:4}")
            print(f"  aggregator {usage(rig.processes['serve'].pid, federation.folder)}")
            print(f"  device     {usage(rig.processes['cy'].pid, rig.folder / 'cy')}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
