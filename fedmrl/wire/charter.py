"""What a device must know before it can train. It is fetched like a model, since a task can list many classes."""

from fedmrl.recipes import Recipe
from fedmrl.task import TaskSpec
from fedmrl.wire.messages import Message


class Charter(Message):
    task: TaskSpec
    recipe: Recipe
    seed: int
