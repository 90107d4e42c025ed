import json
import socket

import pytest

from benchmarks.fleet import tally
from benchmarks.fleet.rig import Rig, on_loopback, wait_for
from fedmrl.wire.invitation import Invitation


@pytest.fixture
def federation(tmp_path):
    with tally.found(tmp_path / "fed", **on_loopback()) as made:
        yield made


def assert_refused(result, *words):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert all(word in result.stderr for word in words), result.stderr


def test_the_operators_commands_work_while_nothing_is_served(cli, tmp_path):
    fed = tmp_path / "fed"
    made = cli(
        "init", fed, "--classes", "cat, dog", "--image-size", 32, "--broker", "mqtts://hub.example", "--rounds", 4
    )
    assert "mosquitto -c" in made.stderr
    assert "\nlistener 8883\n" in (fed / "mosquitto" / "mosquitto.conf").read_text()
    invited = cli("invite", fed, "pi-2", "pi-1")
    assert [Invitation.from_line(line).name for line in invited.stdout.splitlines()] == ["pi-2", "pi-1"]
    assert "loopback" not in invited.stderr
    for command, *more in [
        ("revoke", "pi-2"),
        ("extend", 3),
        ("add-class", "fox"),
        ("rollback", 0),
        ("backup", tmp_path / "copy"),
    ]:
        assert cli(command, fed, *more).returncode == 0
    status = json.loads(cli("status", tmp_path / "copy", "--json").stdout)
    assert (status["round"], status["rounds"], status["paused"]) == (0, 7, True)
    assert status["task"]["classes"] == ["cat", "dog", "fox"]
    assert {device["name"]: device["state"] for device in status["devices"]} == {"pi-1": "invited", "pi-2": "revoked"}
    assert cli("resume", fed).returncode == 0
    assert cli("status", fed).stdout.startswith("0 of 7 rounds finished: not being served\n")


def test_defences_are_set_in_the_file_or_by_options_and_refused_where_they_clash(cli, federation):
    file = federation.folder / "federation.toml"
    file.write_text(file.read_text().replace("secure = false", "secure = true"))
    assert "only sums of 3 or more devices" in cli("status", federation.folder).stdout
    assert_refused(cli("serve", federation.folder, "--averaging", "Trimmed"), "ranks single updates")
    assert_refused(cli("serve", federation.folder, "--epsilon", 8), "cannot be combined")
    federation.change(secure=False, epsilon=8)
    assert "epsilon 0 of 8 is spent" in cli("status", federation.folder).stdout


def test_invite_says_when_only_this_machine_can_join(cli, federation):
    assert "--host" in cli("invite", federation.folder, "pi").stderr


@pytest.mark.parametrize("setting", ["port", "http_port"])
def test_a_port_in_use_is_named_and_no_setting_is_saved(cli, federation, setting):
    port, before = getattr(federation.settings, setting), federation.settings
    with socket.create_server(("127.0.0.1", port)):
        assert_refused(
            cli("serve", federation.folder, "--rounds", 9), f"127.0.0.1:{port}", "in use", setting.replace("_", "-")
        )
    assert federation.settings == before


def test_a_mistyped_key_is_named(cli, federation):
    with (federation.folder / "federation.toml").open("a") as file:
        file.write("min_client = 3\n")
    assert_refused(cli("serve", federation.folder), "federation.toml", "'min_client'", "'min_clients'")


@pytest.mark.parametrize("name", ["signing.key", "authority.pem"])
def test_a_damaged_key_is_named(cli, federation, name):
    (federation.folder / "keys" / name).write_text("half a key")
    assert_refused(cli("invite", federation.folder, "pi"), name, "damaged")


def test_a_second_serve_and_a_folder_that_is_no_federation_are_refused(cli, federation, tmp_path):
    assert_refused(cli("serve", tmp_path / "nothing"), "fedmrl init")
    assert not (tmp_path / "nothing").exists()
    with Rig(tmp_path) as rig:
        rig.serve(federation)
        wait_for(lambda: federation.status().serving)
        assert_refused(cli("serve", federation.folder), "another fedmrl process")
        assert federation.status().serving


def test_a_damaged_invitation_is_refused_before_anything_is_made(cli, federation, tmp_path):
    line = federation.invite(["pi"])["pi"]
    assert_refused(cli("client", tmp_path / "pi", "--data", "digits", "--invite", line[:-20]), "damaged")
    assert not (tmp_path / "pi").exists()
