import numpy as np
import pytest

from fedmrl.data import write_npz
from fedmrl.defences import Defences
from fedmrl.errors import InputError
from fedmrl.recipes import recipe_for
from fedmrl.tensors import flatten
from simulator import Settings
from simulator.clients import make_clients
from simulator.folder import RunFolder
from simulator.pools import LocalPool
from simulator.rounds import simulate_on
from tests.budgets import renyi_epsilon
from tests.simulator.runs import logged
from tests.synthetic import dataset


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Gives a run's summary, last shared model and rounds."""
    pool, table = LocalPool(["cpu"]), tmp_path_factory.mktemp("data") / "table.npz"
    write_npz(dataset("table", train=400, held_out=200), table)

    def run(**changes):
        usual = {"data": table, "partition": "iid", "rounds": 6, "method": "fedavg"}
        out = tmp_path_factory.mktemp("run")
        summary, folder = simulate_on(pool, Settings(**usual | changes), out), RunFolder(out)
        return summary, folder.shared_model(folder.progress()), logged(out)

    yield run
    pool.close()


def test_a_label_flipper_trains_on_mirrored_classes_and_is_scored_on_true_ones():
    honest, _ = make_clients(Settings(data="digits"))
    faulty, _ = make_clients(Settings(data="digits", faulty="Label_Flip: 0.2"))
    assert sum(bool(client.fault) for client in faulty.values()) == 2
    for name, client in faulty.items():
        true = honest[name].data
        np.testing.assert_equal(client.data.train.y, 9 - true.train.y if client.fault else true.train.y)
        np.testing.assert_equal(client.data.test.y, true.test.y)


@pytest.mark.parametrize(
    "defence", [{"defences": Defences(secure=True)}, {"recipe": recipe_for("edge", averaging="trimmed")}]
)
def test_clients_that_scale_their_updates_do_no_harm_under(run, defence):
    assert run(**defence, faulty="scale:0.2")[0]["accuracy"] > run()[0]["accuracy"] - 5


def test_a_secure_round_with_too_few_clients_changes_nothing(run):
    too_few = {"clients": 4, "dropout": 0.6, "defences": Defences(secure=True, secure_minimum=4)}
    (_, first, _), (_, last, rounds) = run(**too_few, rounds=1), run(**too_few)
    assert 0 < max(len(line["reported"]) for line in rounds) < 4
    assert first.to_bytes() == last.to_bytes()


def test_a_private_run_samples_by_chance_adds_the_noise_that_it_reports_and_repeats(run):
    private = {"rounds": 20, "participation": 0.25, "defences": Defences(epsilon=4, privacy_clip=2)}
    summary, shared, rounds = run(**private)
    spent = summary["privacy"]
    assert spent["epsilon"] == pytest.approx(renyi_epsilon(spent["noise_multiplier"], 0.25, 20, 1e-5), rel=0.01)
    assert flatten(shared.weights).std() == pytest.approx(spent["noise_multiplier"] * 2 / 2.5 * 20**0.5, rel=0.05)
    assert len({len(line["selected"]) for line in rounds}) > 2
    assert run(**private)[1].to_bytes() == shared.to_bytes()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"method": "standalone", "defences": Defences(epsilon=4)}, "does not average a shared model"),
        ({"clients": 2, "defences": Defences(secure=True)}, "takes 3 to 256 clients, but a round selects 2"),
        ({"recipe": recipe_for("edge", averaging="trimmed"), "defences": Defences(secure=True)}, "ranks single"),
    ],
)
def test_what_cannot_work_together_is_refused(run, changes, reason):
    with pytest.raises(InputError, match=reason):
        run(**changes)
