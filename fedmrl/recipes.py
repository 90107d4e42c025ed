"""Recipes: every setting of training and exchange, as one row each."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from fedmrl.errors import InputError, invalid
from fedmrl.models.catalog import parse_layout

VARIANTS = ("mix-large", "mix-small", "single-large", "single-small")


class Recipe(BaseModel):
    """The defaults are FedMRL as published."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = "paper"

    shared: str = "cnn-5"
    """The shared model for images: one of the paper's CNNs, or a layout as `parse_layout` reads it."""
    d1: int = Field(100, ge=1, le=4096)
    norm: Literal["batch", "group"] = "batch"
    own_losses: bool = False
    """Each model learns from its own header, the projector learns alone, and held-out data weighs them."""
    distil: float = Field(0.0, ge=0, le=1)
    """The share of the private model's target that is the shared model's answer."""
    prior: float = Field(0.0, ge=0)
    """Above 0, logits include the client's log class prior, with this many samples added to every class."""
    local_statistics: bool = False
    """The model that a client ends with takes its BatchNorm statistics from the client's own data."""

    epochs: int = Field(1, ge=1)
    batch_size: int = Field(64, ge=1)
    even_batches: bool = False
    """Spread an epoch evenly over its steps, so that none rests on a few leftover samples."""
    lr: float = Field(0.01, gt=0)
    private_lr: float = Field(1.0, gt=0)
    """The rate of the private model and the projector, as a multiple of `lr`."""
    cooldown: float = Field(0.0, ge=0, le=1)
    """The last share of the rounds, over which the rate falls in a line to zero."""
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(1e-3, ge=0)
    clip: float = Field(50.0, gt=0)
    """The largest gradient norm of each part."""
    shift: float = Field(0.125, ge=0, le=0.5)
    """How far a random crop may move an image, as a share of its side."""
    erase: float = Field(0.5, ge=0, le=1)
    """The chance that a random rectangle of an image is blanked."""

    upload_bits: Literal[2, 3, 4, 5, 6, 7, 8, 32] = 32
    download_bits: Literal[2, 3, 4, 5, 6, 7, 8, 32] = 32
    averaging: Literal["mean", "bounded", "trimmed"] = "mean"
    server_momentum: float = Field(0.0, ge=0, lt=1)
    orthogonal_step: float = Field(0.0, ge=0)
    """Above 0, the server evens out the directions of each convolution's step, and makes it this many times as long.

    The header's step is treated alike, with a length that also grows with the number of classes.
    """

    @field_validator("shared")
    @classmethod
    def _shared_is_known(cls, shared: str) -> str:
        parse_layout(shared)
        return shared

    def rate(self, round: int, rounds: int) -> float:
        """The rate stays level until the cooldown, so a run that is extended before then equals one planned longer."""
        left = max(rounds - round + 1, 1) / rounds
        return self.lr * min(1.0, left / self.cooldown) if self.cooldown else self.lr


RECIPES = {
    "paper": Recipe(),
    "edge": Recipe(
        name="edge",
        shared="stem32 res down64 res down128 res",
        d1=256,
        own_losses=True,
        distil=0.5,
        prior=0.1,
        local_statistics=True,
        epochs=2,
        batch_size=32,
        even_batches=True,
        lr=0.03,
        private_lr=0.6,
        cooldown=0.6,
        weight_decay=5e-4,
        clip=5.0,
        erase=0.0,
        upload_bits=4,
        download_bits=5,
        averaging="bounded",
        server_momentum=0.5,
        orthogonal_step=4.0,
    ),
}
DEFAULT_RECIPE = "edge"


def recipe_for(name: str, /, **overrides: Any) -> Recipe:
    """The named recipe with some settings changed. An override of `None` changes nothing."""
    if name not in RECIPES:
        raise InputError(f"'{name}' is not a recipe. Choose one of: {', '.join(RECIPES)}.")
    changes = {key: value for key, value in overrides.items() if value is not None}
    try:
        return Recipe.model_validate(RECIPES[name].model_dump() | changes)
    except ValidationError as error:
        raise invalid(f"recipe {name}", error) from None
