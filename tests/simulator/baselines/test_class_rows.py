"""The baselines that exchange one row for each class. Logits of (ln 3, 0) are the chances (3/4, 1/4)."""

import math

import pytest
import torch

from simulator.baselines.fd import FD
from simulator.baselines.fedgh import FedGH
from simulator.baselines.fedproto import FedProto
from simulator.baselines.fedtgp import FedTGP, margin_loss, widest_gap
from tests.simulator.baselines.by_hand import (
    LN2,
    LN3,
    LN4,
    batch,
    by_class,
    client,
    floats,
    same,
    same_rows,
    server,
    turn,
    upload,
)

BOTH = torch.tensor([0, 1])


def test_fd_adds_the_teachers_soft_cross_entropy_only_where_there_is_a_teacher():
    method = client(FD, gamma=2)
    method.receive(turn(method, by_class({0: [0.5, 0.5]})))
    labelled = ((LN4 - LN3) + LN2) / 2
    taught = (0.5 * (LN4 - LN3) + 0.5 * LN4 + 0) / 2
    same(method.loss(*batch([[LN3, 0], [0, 0]], [0, 1])), labelled + 2 * taught)


def test_fd_sends_the_mean_softmax_and_not_the_softmax_of_the_mean():
    method = client(FD)
    sent = method.send(turn(method, train=([[LN3, 0], [0, 0], [0, LN3]], [0, 0, 1])))
    same_rows(sent, {0: [0.625, 0.375], 1: [0.25, 0.75]})


def test_fds_teacher_is_the_mean_of_the_other_clients_latest_rows():
    rule, first = server(FD), [upload("a", {0: [1, 0], 1: [0, 1]}), upload("b", {0: [0.8, 0.2]})]
    state = rule.step(client(FD).first_state(), first, 1)
    state = rule.step(state, [upload("b", {0: [0.6, 0.4]}), upload("c", {0: [0.2, 0.8]})], 2)
    same_rows(rule.download(state, "a", BOTH), {0: [0.4, 0.6]})
    same_rows(rule.download(state, "b", BOTH[:1]), {0: [0.6, 0.4]})
    same_rows(rule.download(state, "new", BOTH), {0: [0.6, 0.4], 1: [0, 1]})


def test_fedproto_pulls_only_towards_prototypes_that_exist():
    method = client(FedProto, **{"lambda": 10})
    method.receive(turn(method, by_class({0: [1, 5]})))
    same(method.loss(*batch([[2, 2], [7, 7]], [0, 1])), LN2 + 10 * ((1 + 9) / 2 + 0) / 2)


@pytest.mark.parametrize("kind", [FedProto, FedTGP, FedGH])
def test_a_prototype_is_the_mean_of_a_classs_features(kind):
    method = client(kind)
    same_rows(method.send(turn(method, train=([[1, 2], [3, 6]], [1, 1]))), {1: [2, 4]})


def test_fedproto_averages_each_class_over_its_holders_and_keeps_the_rest():
    rule = server(FedProto)
    state = client(FedProto).first_state()
    assert not len(rule.download(state, "a", BOTH)["classes"])
    state = rule.step(state, [upload("a", {0: [9, 9], 1: [1, 3]}), upload("b", {1: [3, 5]})], 1)
    state = rule.step(state, [upload("c", {0: [4, 0]})], 2)
    same_rows(rule.download(state, "a", BOTH), {0: [4, 0], 1: [2, 4]})
    same_rows(rule.download(state, "b", BOTH[1:]), {1: [2, 4]})


@pytest.mark.parametrize(("rows", "nearest"), [({0: [1, 0], 1: [9, 0]}, [0, 0, 1]), ({1: [900, 0]}, [1, 1, 1])])
def test_the_nearest_prototype_is_by_distance_and_among_those_that_exist(rows, nearest):
    method = client(FedProto, nearest=1)
    method.receive(turn(method, by_class(rows)))
    scores = method.readouts()[method.choose_variant({})]({"private": floats([[0, 0], [4.9, 3], [5.1, 3]])})
    assert scores.argmax(1).tolist() == nearest
    assert client(FedProto).choose_variant({"nearest-prototype": 100}) == "single-large"


def test_fedgh_takes_a_step_of_cross_entropy_on_a_prototype_and_clients_start_from_that_header():
    zero = {"weight": torch.zeros(2, 2), "bias": torch.zeros(2)}
    state = server(FedGH, server_lr=0.1).step(zero, [upload("a", {0: [2, 4]})], 1)
    method = client(FedGH)
    method.receive(turn(method, state))
    # The gradient is (p - truth) times the prototype, with p - truth = (-1/2, 1/2).
    same(method.private.header.weight, [[0.1, 0.2], [-0.1, -0.2]])
    same(method.private.header.bias, [0.05, -0.05])


def test_fedtgps_margin_is_the_widest_gap_to_a_nearest_centre():
    assert widest_gap(floats([[0, 0], [3, 4], [3, 16]])) == pytest.approx(12)
    assert widest_gap(floats([[1, 1]])) == math.inf


def test_fedtgps_margin_handicaps_the_true_class():
    same(margin_loss(*batch([[0, 0]], [0]), floats([[3, 4], [5, 0]]), margin=LN3), LN4)


def test_fedtgp_steps_its_generator_with_the_capped_margin_and_sends_all_classes():
    rule = server(FedTGP, margin=LN3, server_epochs=1, server_lr=0.1)
    layers = {f"{name}.weight": torch.eye(2) for name in ("hidden", "output")}
    state = client(FedTGP).first_state() | layers | {"embeddings": floats([[3, 4], [4, 3]])}
    state |= {"hidden.bias": torch.zeros(2), "output.bias": torch.zeros(2)}
    state = rule.step(state, [upload("a", {0: [0, 0]})], 1)
    # Both lie 5 away, so p = (1/4, 3/4): each moves by 0.1 * 3/4 along its own direction, inwards and outwards.
    same(state["embeddings"], [[3 - 0.045, 4 - 0.06], [4 + 0.06, 3 + 0.045]])
    assert rule.download(state, "b", BOTH[1:])["classes"].tolist() == [0]
    assert client(FedTGP).choose_variant({}) == "nearest-prototype"
