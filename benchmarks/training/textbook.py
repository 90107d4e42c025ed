"""FedMRL's client as a PyTorch tutorial would write it: fp32, a DataLoader, torchvision's transforms and SGD."""

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.training.work import SEED, Work, population
from fedmrl.models.catalog import PAPER_CNNS
from fedmrl.recipes import RECIPES

PAPER = RECIPES["paper"]


class CNN(nn.Module):
    def __init__(self, name: str, features: int, classes: int) -> None:
        super().__init__()
        channels, hidden = PAPER_CNNS[name].channels, PAPER_CNNS[name].hidden
        self.extractor = nn.Sequential(
            *(nn.Conv2d(3, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, channels, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(channels * 25, hidden), nn.ReLU(), nn.Linear(hidden, features), nn.ReLU()),
        )
        self.header = nn.Linear(features, classes)


class Images(Dataset):
    def __init__(self, work: Work, name: str, pictures: bool) -> None:
        """With `pictures`, each sample is a PIL image, as torchvision's and Flower's data sets hand them over."""
        data = population(work)[name].data
        self.x, self.y = data.train.inputs(), data.train.y
        self.pictures = pictures
        self.transform = transforms.Compose(
            [
                transforms.ToTensor(),
                transforms.Normalize([m / 255 for m in data.task.mean], [s / 255 for s in data.task.std]),
                transforms.RandomHorizontalFlip(),
                transforms.RandomErasing(PAPER.erase, (0.04, 0.2), (0.5, 2.0)),
                transforms.RandomCrop(32, padding=4),
            ]
        )

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        sample = self.x[index]
        return self.transform(Image.fromarray(sample) if self.pictures else sample), self.y[index]


def models(work: Work, private: str) -> tuple[nn.Module, nn.Module]:
    """The shared model, and the private model with its projector."""
    classes = len(population(work)["0"].data.task.classes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        shared = CNN("cnn-5", PAPER.d1, classes)
        own = nn.ModuleDict({"private": CNN(private, 500, classes), "projector": nn.Linear(PAPER.d1 + 500, 500)})
    return shared, own


def train(work: Work, shared: nn.Module, own: nn.Module, images: Images) -> float:
    """Returns the mean loss."""
    parts = (shared.to(work.device), own.to(work.device).private, own.projector)
    weights = [weight for part in parts for weight in part.parameters()]
    optimiser = torch.optim.SGD(weights, PAPER.lr, PAPER.momentum, weight_decay=PAPER.weight_decay)
    total = torch.zeros((), device=work.device)
    for _ in range(work.epochs):
        for x, y in DataLoader(images, work.batch_size, shuffle=True):
            x, y = x.to(work.device), y.to(work.device)
            fused = own.projector(torch.cat([shared.extractor(x), own.private.extractor(x)], dim=1))
            coarse, fine = shared.header(fused[:, : PAPER.d1]), own.private.header(fused)
            loss = nn.functional.cross_entropy(coarse, y) + nn.functional.cross_entropy(fine, y)
            optimiser.zero_grad()
            loss.backward()
            for part in parts:
                nn.utils.clip_grad_norm_(part.parameters(), PAPER.clip)
            optimiser.step()
            total += loss.detach() * len(y)
    return total.item() / (len(images) * work.epochs)
