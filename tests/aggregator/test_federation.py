import sqlite3
import stat
from contextlib import closing

import pytest

import aggregator
from benchmarks.fleet import tally
from benchmarks.fleet.wires import Wires
from fedmrl.errors import FedMRLError, InputError
from fedmrl.wire.access import Login
from fedmrl.wire.invitation import Invitation


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "sqlite-" not in path.name}


def run_rounds(wires, lines):
    for line in lines:
        wires.start_device(line)
    assert wires.run(100, lambda: wires.hub.rounds.done)


def edit(federation, old, new):
    file = federation.folder / "federation.toml"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_init_again_changes_nothing_and_names_a_difference(federation):
    before = files(federation.folder)
    assert tally.found(federation.folder, rounds=3).id == federation.id
    with pytest.raises(InputError, match="seed is 0, not 4"):
        tally.found(federation.folder, seed=4)
    with pytest.raises(InputError, match=r"classes is \('no', 'yes'\), not \('a', 'b'\)"):
        aggregator.init(federation.folder, tally.TASK.model_copy(update={"classes": ("a", "b")}))
    assert files(federation.folder) == before


def test_init_leaves_a_folder_of_other_things_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds something else"):
        tally.found(tmp_path)
    assert files(tmp_path) == {tmp_path / "thesis.txt": b"mine"}


def test_an_init_that_was_killed_is_not_served_and_can_be_repeated(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("aggregator.store.write_atomic", lambda *_: 1 / 0)
        tally.found(tmp_path / "fed")
    with pytest.raises(InputError, match="fedmrl init"):
        aggregator.Federation(tmp_path / "fed")
    assert tally.found(tmp_path / "fed").status().round == 0


def test_secrets_are_readable_by_their_owner_alone(tmp_path):
    with tally.found(tmp_path) as federation:
        federation.invite(["d0"])
        secret = [
            *tmp_path.glob("keys/*"),
            *tmp_path.glob("state.*"),
            *tmp_path.glob("*/broker.pem"),
            *tmp_path.glob("*.toml"),
        ]
        assert len(secret) == 9
        assert {stat.S_IMODE(file.stat().st_mode) for file in secret} == {0o600}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("deadline =", "dedline =", "'dedline' is not a setting. Did you mean 'deadline'"),
        ("rounds = 3", "rounds = -1", "rounds: Input should be greater"),
        ("rounds = 3", "rounds = three", "line"),
        ("deadline = 60.0", "deadline = nan", "deadline"),
        ("seed = 0", "seed = 1", "seed is 1, but this federation was made with 0"),
        ("seed = 0", "seed = 0\nepochs = 9", "epochs is 9"),
        ('recipe = "paper"', 'recipe = "edge"', "made with 'paper'"),
        ('broker = ""', 'broker = "hub:1883"', "mqtts://HOST:PORT"),
        ('\nhost = "127.0.0.1"', '\nhost = "hub:1883"', "the port has its own setting"),
        ("format = 1", "format = 2", "format"),
    ],
)
def test_a_mistake_in_the_settings_is_named(federation, old, new, cause):
    edit(federation, old, new)
    with pytest.raises(InputError, match=cause):
        aggregator.Federation(federation.folder)


def test_an_emptied_settings_file_is_not_taken_for_the_defaults(federation):
    (federation.folder / "federation.toml").write_text("")
    with pytest.raises(InputError, match="is empty"):
        aggregator.Federation(federation.folder)


def test_names_in_the_settings_may_have_any_letter_case(federation):
    edit(federation, 'recipe = "paper"', 'recipe = "Paper"\naveraging = "Trimmed"')
    assert aggregator.Federation(federation.folder).status().averaging == "trimmed"


def test_settings_saved_by_notepad_are_read_and_comments_survive_a_change(federation):
    file = federation.folder / "federation.toml"
    file.write_bytes(("\ufeff# Ours, für später\n" + file.read_text()).replace("\n", "\r\n").encode())
    federation.extend(4)
    assert aggregator.Federation(federation.folder).settings.rounds == 7
    assert "# Ours, für später" in file.read_text()


def test_a_running_aggregator_follows_an_edit_and_outlives_a_bad_one(federation, wires, caplog):
    edit(federation, "rounds = 3", "rounds = 8")
    wires.run(1)
    edit(federation, "rounds = 8", "rnds = 9")
    wires.run(1)
    assert wires.hub.rounds.plan.rounds == 8
    assert "'rnds' is not a setting" in caplog.text


@pytest.mark.parametrize(
    "name", ["a/b", "a+", "#", "=1+1", "<b>", "-x", "..", "a b", "é", "a\n", "", "x" * 64, "Aggregator"]
)
def test_a_name_unfit_for_a_topic_or_a_file_is_refused_and_nobody_is_invited(federation, name):
    with pytest.raises(InputError, match="cannot name a device") as refusal:
        federation.invite(["good", name])
    assert repr(name) in str(refusal.value)
    assert federation.devices() == []


@pytest.mark.parametrize(("names", "cause"), [(["d0"], "--replace"), (["D0"], "letter case"), (["x", "X"], "twice")])
def test_a_name_is_invited_once(federation, lines, names, cause):
    with pytest.raises(InputError, match=cause):
        federation.invite(names)


def test_an_invitation_for_another_broker_carries_its_login_and_limits_and_none_of_the_aggregators(tmp_path):
    settings = {"broker": "mqtts://x-ats.iot.eu-west-1.amazonaws.com", "broker_ca": "system", "broker_password": "own"}
    with tally.found(tmp_path, **settings) as federation:
        access = Invitation.from_line(federation.invite(["d0"], login=Login(username="u", password="p"))["d0"]).broker
        with pytest.raises(InputError, match="must be PEM"):
            federation.invite(["d1"], login=Login(certificate="junk"))
    assert (access.login, access.authority, access.check_hostname) == (Login(username="u", password="p"), None, True)
    assert (access.messages_per_second, access.bytes_per_second) == (100, 524288)


def test_finished_rounds_cannot_be_undone_by_accident(federation, wires, lines):
    federation.change(keep_models=2)
    wires.run(1)
    run_rounds(wires, lines)
    with pytest.raises(InputError, match="3 rounds are finished"):
        federation.change(rounds=2)
    for number in (1, 4):
        with pytest.raises(InputError, match="kept are of 2 to 3"):
            federation.roll_back(number)
    assert (federation.status().round, federation.settings.rounds) == (3, 3)


def test_a_damaged_model_is_named_and_a_rollback_recovers(federation, wires, lines):
    run_rounds(wires, lines)
    federation.store.model_file(3).write_bytes(b"torn")
    with pytest.raises(FedMRLError, match=r"round-000003.* is missing or damaged"):
        wires.start_hub()
    federation.roll_back(2)
    wires.start_hub()
    assert wires.hub.rounds.finished == 2


@pytest.mark.parametrize("operation", ["revoke", "roll_back"])
def test_what_the_operator_does_during_averaging_wins(federation, wires, lines, monkeypatch, operation):
    advance = tally.SharedModel.advance

    def interrupted(*arguments):
        monkeypatch.undo()
        federation.pause()
        getattr(federation, operation)({"revoke": "d0", "roll_back": 0}[operation])
        return advance(*arguments)

    monkeypatch.setattr(tally.SharedModel, "advance", interrupted)
    for line in lines:
        wires.start_device(line)
    wires.run(5)
    assert tally.audit(federation) == {"revoke": [["d1", "d2"]], "roll_back": []}[operation]


def test_a_backup_made_while_serving_goes_on_with_the_same_devices(federation, wires, lines, tmp_path):
    run_rounds(wires, lines)
    federation.back_up(tmp_path / "copy")
    for target in (tmp_path / "copy", federation.folder / "keys" / "copy"):
        with pytest.raises(InputError, match="a new folder outside"):
            federation.back_up(target)
    with aggregator.Federation(tmp_path / "copy") as copy:
        assert not copy.status().serving
        copy.extend(1)
    with closing(Wires(tmp_path / "copy")) as restored:
        run_rounds(restored, lines)
        assert tally.audit(restored.operator) == [["d0", "d1", "d2"]] * 4


def test_a_folder_of_a_later_format_is_refused(federation):
    with closing(sqlite3.connect(federation.folder / "state.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="has format 2"):
        aggregator.Federation(federation.folder)


def test_an_empty_token_never_opens_the_api(federation):
    (federation.folder / "keys" / "token").write_text("\n")
    with pytest.raises(InputError, match="at least 32"):
        federation.keys.token()


def test_init_with_a_missing_certificate_makes_nothing(tmp_path):
    with pytest.raises(InputError, match=r"ca\.pem: no such file"):
        tally.found(tmp_path / "fed", broker="mqtts://hub", broker_ca=str(tmp_path / "ca.pem"))
    assert not (tmp_path / "fed").exists()
