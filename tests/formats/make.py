"""Make the folders that pin a new format: `python -m tests.formats.make tests/formats/N`. Old ones are never remade."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import aggregator
from benchmarks.fleet.rig import FEDMRL, Rig, on_loopback
from export import export_model
from fedmrl.data import ReadOptions, read
from fedmrl.recipes import RECIPES, recipe_for
from simulator import Settings, load_client, reproduce, simulate
from tests.fedmrl.data.makers import photo_folder

NARROW = recipe_for("edge", shared="stem8 res down8", d1=8)
SMALL = ReadOptions(image_size=16)
STUDY = {"budget": "quick", "rounds": 2, "data": ["cifar10"], "clients": [100], "methods": ["fd", "fedmrl@edge"]}


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content, indent=2) + "\n")


def federate():
    with patch.dict(RECIPES, edge=NARROW):
        federation = aggregator.init("fed", read("photos", None, SMALL).task, rounds=2, min_clients=1, **on_loopback())
    with federation, Rig(Path()) as rig:
        options = ["--model", "tiny", "--variant", "mix-large", "--invite", federation.invite(["barn"])["barn"]]
        serve = rig.serve(federation, "--exit-when-done")
        assert rig.start("barn", *FEDMRL, "client", "device", "--data", "photos", *options).wait() == serve.wait() == 0


def simulate_in_part():
    def stop(line):
        if line["round"] == 2:
            raise KeyboardInterrupt

    settings = Settings(
        data="photos", reading=SMALL, recipe=NARROW, clients=2, partition="iid", rounds=3, models=["shared"]
    )
    with suppress(KeyboardInterrupt):
        simulate(settings, "run", device="cpu", workers=1, on_round=stop)
    export_model(*load_client("run", 1), "client-1.onnx", "mix-large")


def remove_keys_and_paths():
    def blank(identity):
        identity["private_key"] = identity["invitation"]["secret"] = identity["invitation"]["aggregator_key"] = ""
        identity["invitation"]["broker"]["authority"] = identity["invitation"]["broker"]["login"]["certificate"] = ""

    edit(Path("device/identity.json"), blank)
    edit(Path("device/device.json"), lambda settings: settings["options"].update(data="photos"))
    edit(Path("run/run.json"), lambda record: record["settings"].update(data="photos"))
    with closing(sqlite3.connect("fed/state.sqlite")) as database:
        database.executescript("UPDATE members SET secret = '', key = ''; VACUUM")
    for folder in ("fed/keys", "fed/mosquitto"):
        shutil.rmtree(folder)
    for file in [*Path().glob("*.log"), *Path().rglob(".lock")]:
        file.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    photo_folder(Path("photos"), size=(16, 16))
    federate()
    simulate_in_part()
    reproduce(["table1"], "study", **STUDY, device="cpu")
    remove_keys_and_paths()
