"""All that decides a run's result. Where it runs, and on how many workers, does not."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError, field_validator

from fedmrl.data.options import ReadOptions, Source
from fedmrl.defences import Defences
from fedmrl.errors import invalid
from fedmrl.recipes import DEFAULT_RECIPE, RECIPES, Recipe, recipe_for
from simulator.faults import parse_faults

MAX_CLIENTS = 100_000


def method_name(text: str) -> str:
    """Letter case counts only in FILE.py:NAME."""
    return text.strip() if ":" in text else text.strip().lower().replace("_", "-")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: Source
    reading: ReadOptions = ReadOptions()
    method: str = "fedmrl"
    """A name, or FILE.py:NAME."""
    options: dict[str, NonNegativeFloat] = {}
    """The method's own settings, such as FedProto's `lambda`."""
    method_checksum: str | None = None
    """Filled in for a method from a file, so that no run goes on, or is taken as done, with other code."""
    recipe: Recipe = RECIPES[DEFAULT_RECIPE]
    """A recipe, or its name."""
    clients: int | None = Field(None, ge=1, le=MAX_CLIENTS)
    """By default ten, or with the partition `files` one for each file."""
    participation: float | None = Field(None, gt=0, le=1)
    """The share of clients in each round. By default ten clients, as in all of the paper's settings."""
    partition: str = "dirichlet:0.5"
    rounds: int = Field(100, ge=1)
    models: tuple[str, ...] = ()
    """Client k has model k modulo their number. By default CNN-1 to CNN-5, or for CSV data all that suit it."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    seed: int = 0
    dropout: float = Field(0.0, ge=0, lt=1)
    """The chance that a selected client downloads the shared model and is not heard from in that round."""
    faulty: str | None = None
    defences: Defences = Defences()
    paper_metrics: bool = False
    """Also score each round's clients on test data, as the paper's authors do, and count their FLOPs."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise invalid("settings", error) from None

    @field_validator("method", mode="before")
    @classmethod
    def _tidy_method(cls, name: Any) -> Any:
        return method_name(name) if isinstance(name, str) else name

    @field_validator("partition", "precision", mode="before")
    @classmethod
    def _lower_case(cls, name: Any) -> Any:
        return name.strip().lower() if isinstance(name, str) else name

    @field_validator("recipe", mode="before")
    @classmethod
    def _recipe_by_name(cls, recipe: Any) -> Any:
        return recipe_for(recipe) if isinstance(recipe, str) else recipe

    @field_validator("faulty")
    @classmethod
    def _fault_is_known(cls, faulty: str | None) -> str | None:
        if faulty:
            parse_faults(faulty)
        return faulty
