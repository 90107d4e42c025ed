"""What a device must know before it can train. It is fetched like a model, since a task can list many classes."""

from pydantic import ValidationError

from fedmrl.defences import Defences
from fedmrl.errors import invalid
from fedmrl.recipes import Recipe
from fedmrl.task import TaskSpec
from fedmrl.wire.messages import Message


class Charter(Message):
    task: TaskSpec
    recipe: Recipe
    seed: int
    defences: Defences = Defences()

    @classmethod
    def parse(cls, content: bytes | str) -> "Charter":
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise invalid("The federation was made by another version of fedmrl. Upgrade this one", error) from None
