"""Really trained clients, small enough for tests."""

from fedmrl.hardware import Hardware
from fedmrl.learner import Learner, first_shared_model
from fedmrl.recipes import recipe_for
from fedmrl.shared_model import Update


def trained(data, model, recipe="edge", rounds=1, **settings):
    """The only client of a federation."""
    recipe = recipe_for(recipe, **settings)
    learner = Learner("pi", data.task, recipe, model, 0, Hardware.choose("cpu", "fp32", threads=1))
    shared = first_shared_model(data.task, recipe, 0)
    for round in range(1, rounds + 1):
        result = learner.train(shared.snapshot(recipe), data, round, rounds)
        shared = shared.advance([Update("pi", result.samples, result.payload)], recipe)
    learner.settle(shared.snapshot(recipe), data)
    return learner
