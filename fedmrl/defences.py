"""The settings of differential privacy and secure aggregation, and what each rules out."""

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedmrl.errors import InputError, invalid
from fedmrl.recipes import Recipe
from fedmrl.secure import MOST_MEMBERS


class Defences(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    epsilon: float | None = Field(None, ge=0.1, le=10_000, examples=[8.0])
    """Differential privacy for each device's whole data: the budget of all rounds together. Smaller is more private."""
    delta: float = Field(1e-5, ge=1e-12, le=0.1)
    """The chance that the bound of epsilon fails. Keep it well below one over the number of devices."""
    privacy_clip: float | None = Field(None, ge=1e-6, le=1e6, examples=[0.5])
    """The norm that each update is clipped to under epsilon. Without it, one that suits the noise."""
    secure: bool = False
    """Secure aggregation: the aggregator and the broker learn only the sum of a round's updates."""
    secure_minimum: int = Field(3, ge=2, le=MOST_MEMBERS)
    """The fewest devices whose sum may be revealed."""

    @classmethod
    def given(cls, **options: float | None) -> "Defences":
        """An option of `None` keeps its default."""
        try:
            return cls.model_validate({key: value for key, value in options.items() if value is not None})
        except ValidationError as error:
            raise invalid("options", error) from None

    @model_validator(mode="after")
    def _fit_together(self) -> "Defences":
        if self.epsilon and self.secure:
            raise ValueError(
                "epsilon and secure cannot be combined. The privacy guarantee needs an aggregator that clips each "
                "update, and that publishes every round however few devices were in it. Choose one"
            )
        for option, switch in {"delta": "epsilon", "privacy_clip": "epsilon", "secure_minimum": "secure"}.items():
            if getattr(self, option) != Defences.model_fields[option].default and not getattr(self, switch):
                raise ValueError(f"{option} protects nothing without {switch}. Set that too")
        return self

    @property
    def minimum(self) -> int:
        """The fewest devices that an update is ever summed with, itself included."""
        return self.secure_minimum if self.secure else 1

    def in_words(self) -> str:
        """What happens to a device's updates."""
        if self.secure:
            return f"into secure sums of {self.secure_minimum} or more devices"
        private = f", which publishes them under a privacy budget of epsilon {self.epsilon:g}" if self.epsilon else ""
        return f"to the aggregator as they are{private}"

    def fit(self, recipe: Recipe) -> Recipe:
        """The recipe as it must be under these defences."""
        if recipe.averaging == "trimmed" and (self.secure or self.epsilon):
            reason = (
                "it ranks single updates, which secure aggregation hides"
                if self.secure
                else "the noise of epsilon is sized for a sum, in which no device decides whether another counts"
            )
            raise InputError(f"Averaging cannot be trimmed here: {reason}. Use bounded.")
        if self.secure:  # A sum of updates that each have a few levels of their own could be taken apart again.
            return recipe.model_copy(update={"upload_bits": 32})
        if self.epsilon:  # Noised statistics are of no use to predict with, and a noised model is a poor teacher.
            return recipe.model_copy(update={"local_statistics": True, "distil": 0.0})
        return recipe
