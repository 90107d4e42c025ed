import pytest
import torch
from torch.nn import functional as F

from fedmrl.hardware import Hardware
from fedmrl.methods import FedMRL
from fedmrl.methods.blending import fit_shares
from fedmrl.recipes import RECIPES, recipe_for
from fedmrl.training import loop
from tests.synthetic import dataset

TASK = dataset(classes=10).task
D1 = 100


def batch(size, seed=0):
    rng = torch.Generator().manual_seed(seed)
    x = torch.randn(size, 32, 32, 3, generator=rng).movedim(-1, 1)
    return x, torch.randint(10, (size,), generator=rng)


def extractor(weights, x):
    conv1, bias1, conv2, bias2, fc1, bias3, fc2, bias4 = weights
    x = F.max_pool2d(F.relu(F.conv2d(x, conv1, bias1)), 2)
    x = F.max_pool2d(F.relu(F.conv2d(x, conv2, bias2)), 2)
    x = F.relu(x.permute(0, 2, 3, 1).reshape(len(x), -1) @ fc1.T + bias3)
    return F.relu(x @ fc2.T + bias4)


def equations(parts, x, y):
    """The paper, line by line, on plain lists of tensors."""
    theta, omega, phi = parts["shared"], parts["private"], parts["projector"]
    r_shared, r_private = extractor(theta[:8], x), extractor(omega[:8], x)
    fused = torch.cat([r_shared, r_private], dim=1) @ phi[0].T + phi[1]
    logits = {
        "mix-small": fused[:, :D1] @ theta[8].T + theta[9],
        "mix-large": fused @ omega[8].T + omega[9],
        "single-small": r_shared @ theta[8].T + theta[9],
        "single-large": r_private @ omega[8].T + omega[9],
    }

    def cross_entropy(z):
        return -(z.exp() / z.exp().sum(1, keepdim=True))[range(len(y)), y].log().mean()

    return logits, 1 * cross_entropy(logits["mix-small"]) + 1 * cross_entropy(logits["mix-large"])


def copied(method):
    return {
        name: [weight.detach().double().requires_grad_() for weight in part.parameters()]
        for name, part in method.named_children()
    }


@pytest.mark.parametrize("model", ["cnn-1", "cnn-2", "cnn-5"])
def test_forward_pass_loss_and_gradients_equal_the_equations(model):
    method, (x, y) = FedMRL(TASK, RECIPES["paper"], model, seed=3), batch(6)
    parts = copied(method)
    logits, expected = equations(parts, x.double(), y)
    expected.backward()

    loss = method.loss(x, y)
    loss.backward()

    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    for name, part in method.named_children():
        for weight, literal in zip(part.parameters(), parts[name], strict=True):
            torch.testing.assert_close(weight.grad.double(), literal.grad, rtol=1e-3, atol=1e-7)
    features = {name: part.extractor(x) for name, part in method.models().items()}
    for variant, readout in method.readouts().items():
        torch.testing.assert_close(readout(features).double(), logits[variant], rtol=0, atol=1e-6)


@pytest.mark.parametrize("clip", [50.0, 0.05])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("bf16", 0.25)])
def test_the_loop_takes_the_steps_of_torchs_sgd_with_each_part_clipped(clip, precision, tolerance):
    recipe = recipe_for("paper", clip=clip, batch_size=16)
    method = FedMRL(TASK, recipe, "cnn-5", seed=1).to(memory_format=torch.channels_last)
    batches = [batch(16, 0), batch(16, 1), batch(7, 2)]  # the last is padded to 8
    start, parts = copied(method), copied(method)
    optimiser = torch.optim.SGD([w for part in parts.values() for w in part], 0.01, 0.9, weight_decay=1e-3)
    for x, y in batches:
        optimiser.zero_grad()
        equations(parts, x.double(), y)[1].backward()
        for part in parts.values():
            torch.nn.utils.clip_grad_norm_(part, clip)
        optimiser.step()

    hardware = Hardware.choose("cpu", precision)
    seen, _ = loop.train(method, [(x.to(hardware.dtype), y) for x, y in batches], 0.01, hardware)

    assert seen == 39
    for name, part in method.named_children():
        for weight, expected, first in zip(part.parameters(), parts[name], start[name], strict=True):
            assert weight.dtype == torch.float32
            assert (weight - expected).norm() < tolerance * (expected - first).norm()


def test_under_edge_each_model_learns_only_from_its_own_loss():
    method, (x, y) = FedMRL(TASK, RECIPES["edge"], "cnn-5", seed=0), batch(8)
    method.count_classes(y)
    method.loss(x, y).backward()
    alone = torch.autograd.grad(F.cross_entropy(method.shared(x) + method.prior, y), list(method.shared.parameters()))

    for weight, expected in zip(method.shared.parameters(), alone, strict=True):
        torch.testing.assert_close(weight.grad, expected)
    assert method.projector.weight.grad.any()
    assert method.private.header.weight.grad.any()


def test_a_class_that_the_client_lacks_is_unlikely_but_possible():
    method = FedMRL(TASK, recipe_for("edge", prior=0.5), "tiny", seed=0)
    method.count_classes(torch.tensor([0, 0, 0, 1, 1]))
    assert method.prior.exp().tolist() == pytest.approx([0.35, 0.25] + [0.05] * 8)


@pytest.mark.parametrize(("knowledge", "low", "high"), [(0.0, 0.0, 0.1), (2.0, 0.35, 0.65)])
def test_a_second_model_is_trusted_as_far_as_it_knows_something(knowledge, low, high):
    rng = torch.Generator().manual_seed(0)
    y = torch.randint(10, (400,), generator=rng)

    def evidence(strength):
        return strength * F.one_hot(y, 10) + torch.randn(400, 10, generator=rng)

    shares = fit_shares([2 * evidence(2.0), 4 * evidence(knowledge)], torch.zeros(10), y)

    assert shares[0] == pytest.approx(1, abs=0.2)
    assert low <= shares[1] <= high
