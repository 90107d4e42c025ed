"""The baselines that exchange a model. For the input (ln 3, 0), the private chances are (3/4, 1/4), the shared even."""

import math

import numpy as np
import pytest
import torch

from fedmrl import codec
from fedmrl.methods import Upload
from fedmrl.methods.state import count_parameters
from fedmrl.shared_model import SharedModel, Update
from simulator.baselines.fedapen import FedAPEN
from simulator.baselines.fedavg_ft import FineTunedFedAvg
from simulator.baselines.fedkd import FedKD
from simulator.baselines.fml import FML
from simulator.baselines.lg_fedavg import LGFedAvg
from simulator.baselines.low_rank import cut, whole
from tests.simulator.baselines.by_hand import LN2, LN3, LN4, assign, batch, client, floats, same, server, turn

SAMPLE = batch([[LN3, 0]], [0])
BOTH_CE = (LN4 - LN3) + LN2
BOTH_KL = (0.75 * math.log(1.5) + 0.25 * math.log(0.5)) + (0.5 * math.log(2 / 3) + 0.5 * math.log(2))


def loss_and_slopes(method):
    """A header's bias has the gradient of the logits. Its two values are opposite, so the first says all."""
    loss = method.loss(*SAMPLE)
    loss.backward()
    return torch.stack([loss, method.private.header.bias.grad[0], method.shared.header.bias.grad[0]])


@pytest.mark.parametrize(("kind", "mean"), [(LGFedAvg, 3), (FML, 2), (FedAPEN, 2)])
def test_headers_are_averaged_by_sample_count_and_shared_models_alike(kind, mean):
    updates = [
        Update(name, count, codec.encode({"bias": np.float32([to])})) for name, count, to in [("a", 1, 0), ("b", 3, 4)]
    ]
    state = server(kind).advance(SharedModel({"bias": np.float32([0])}), updates, 1)
    assert state.weights["bias"] == pytest.approx([mean])


def test_lg_fedavg_starts_from_the_averaged_header_and_sends_only_its_change():
    method = client(LGFedAvg)
    this = turn(method, {"weight": floats([[0, 1], [1, 0]]), "bias": floats([0, 0])})
    method.receive(this)
    same(method.loss(*SAMPLE), LN4)
    assign(method.private.header, [[2, 1], [1, 0]])
    sent = method.send(this)
    assert sent.keys() == {"weight", "bias"}
    same(sent["weight"], [[2, 0], [0, 0]])


def test_in_fml_each_model_is_half_taught_by_the_other():
    private = 0.5 * (0.75 - 1) + 0.5 * (0.75 - 0.5)
    shared = 0.5 * (0.5 - 1) + 0.5 * (0.5 - 0.75)
    same(loss_and_slopes(client(FML)), [0.5 * BOTH_CE + 0.5 * BOTH_KL, private, shared])


def test_fedkd_distils_less_the_more_the_models_err():
    method = client(FedKD)
    assign(method.bridge, [[3, 0], [0, 0]])
    distance, errors = (LN3 - 3 * LN3) ** 2 / 2, BOTH_CE + 1e-4
    slopes = [(0.75 - 1) + (0.75 - 0.5) / errors, (0.5 - 1) + (0.5 - 0.75) / errors]
    same(loss_and_slopes(method), [BOTH_CE + (BOTH_KL + distance) / errors, *slopes])
    same(method.bridge.weight.grad[0, 0], 2 * LN3 * LN3 / errors)


@pytest.mark.parametrize("shape", [(8, 12), (12, 8), (8, 3, 2, 2)])
@pytest.mark.parametrize(("energy", "rank"), [(0.85, 1), (0.95, 2), (0.99, 3)])
def test_the_cut_keeps_the_fewest_singular_values_that_hold_the_energy(shape, energy, rank):
    values = floats([90, 8, 2]).sqrt()
    matrix, expected = torch.zeros(shape).flatten(1), torch.zeros(shape).flatten(1)
    matrix[[5, 0, 2], [1, 7, 3]] = values
    expected[[5, 0, 2][:rank], [1, 7, 3][:rank]] = values[:rank]
    kept = cut({"w": matrix.view(shape)}, energy)
    assert count_parameters(kept) == rank * (8 + 1 + 12)
    torch.testing.assert_close(whole(kept, {"w": matrix.view(shape)})["w"], expected.view(shape))


def test_what_the_cut_would_not_shrink_stays_dense():
    tensors = {"full": torch.eye(4), "zero": torch.zeros(9, 9), "bias": torch.ones(9), "count": torch.tensor(3)}
    assert cut(tensors, 0.95) == tensors


def test_a_fedkd_client_downloads_the_updates_that_it_missed_or_the_model_if_that_is_smaller():
    rule, method = server(FedKD, rounds=9), client(FedKD)
    method.shared = torch.nn.Linear(10, 10, bias=False)
    assign(method.shared, [[0] * 10] * 10)
    state = {name: tensor.clone() for name, tensor in method.first_state().items()}

    def step(state, *changes):
        uploads = [Upload(name, 1 + to, cut({"weight": torch.full((10, 10), float(to))}, 0.95)) for name, to in changes]
        return rule.step(state, uploads, 1)

    state = step(step(state, ("a", 1), ("b", 3)), ("b", 5))
    sizes = [count_parameters(rule.download(state, name, None)) for name in ("b", "a", "new")]
    assert sizes == [21, 42, 100]

    this = turn(method, rule.download(state, "a", None))
    method.receive(this)
    same(method.shared.weight, [[(1 + 3) / 2 + 5] * 10] * 10)
    assign(method.shared, [[9] * 10] * 10)
    with torch.no_grad():
        same(whole(method.send(this), this.download)["weight"], [[2] * 10] * 10)
    same(method.shared.weight, [[7] * 10] * 10)

    for _ in range(3):
        state = step(state, ("c", 1))
    assert [count_parameters(rule.download(state, name, None)) for name in ("b", "a")] == [84, 100]
    assert count_parameters(state) == 100 + 84


def test_each_fedapen_model_learns_from_labels_the_other_and_its_own_side_of_the_mix():
    method = client(FedAPEN)
    method.private_share.fill_(0.25)
    mixed = 3**0.25 / (3**0.25 + 1)
    private = (0.75 - 1) + (0.75 - 0.5) + 0.25 * (mixed - 1)
    shared = (0.5 - 1) + (0.5 - 0.75) + 0.75 * (mixed - 1)
    same(loss_and_slopes(method), [BOTH_CE + BOTH_KL - 2 * math.log(mixed), private, shared])
    same(method.readouts()["mix"]({"private": SAMPLE[0], "shared": SAMPLE[0]}), [[0.25 * LN3, 0]])


@pytest.mark.parametrize(("rate", "share"), [(0.1, 0.5 + 0.1 * 0.25 * 2 * LN3), (9, 1)])
def test_fedapen_fits_its_mix_on_a_twentieth_that_it_never_trains_on(rate, share):
    method = client(FedAPEN, mix_epochs=1, mix_lr=rate)
    turns = [turn(method, method.first_state(), ([[2 * LN3, 0]] * 40, [0] * 40)) for _ in range(2)]
    method.receive(turns[0])
    same(method.private_share, share)
    method.receive(turns[1])
    assert (len(turns[0].train), turns[0].extracted) == (38, 2)
    assert turns[0].train.rows.tolist() == turns[1].train.rows.tolist()


@pytest.mark.parametrize(("validation_label", "moved"), [(0, 0.5), (1, 0)])
def test_the_header_is_tuned_only_where_validation_says_that_it_helps(validation_label, moved):
    method = client(FineTunedFedAvg, tune_epochs=1)
    method.personalise(turn(method, train=([[1, 0]], [0]), validation=([[1, 0]], [validation_label])))
    same(method.shared.header.weight, [[moved, 0], [-moved, 0]])  # the rate is 2 / (1 + 1)
