import pytest
from pydantic import ValidationError

from fedmrl.errors import InputError
from fedmrl.task import TaskSpec

FIELDS = {"kind": "image", "shape": (32, 32, 1), "mean": (100,), "std": (50,), "classes": ("cat", "dog")}
TASK = TaskSpec(**FIELDS)


def test_id_survives_appended_classes_and_json_but_no_other_change():
    grown = TASK.with_classes(["fox"])
    assert grown.classes == ("cat", "dog", "fox")
    assert grown.id == TaskSpec.model_validate_json(TASK.model_dump_json()).id == TASK.id
    assert grown.extends(TASK) and not TASK.extends(grown)
    for change in ({"flip": True}, {"std": (51,)}, {"classes": ("dog", "cat")}):
        assert TaskSpec(**FIELDS | change).id != TASK.id


@pytest.mark.parametrize("name", ["CAT", " dog ", "", "a\x1b[31m", "x" * 101])
def test_a_class_that_repeats_or_cannot_be_shown_is_refused(name):
    with pytest.raises(InputError, match="cannot add the class"):
        TASK.with_classes([name])


@pytest.mark.parametrize(
    "change",
    [
        {"shape": (32, 32)},
        {"shape": (513, 32, 1)},
        {"std": (0,)},
        {"mean": (float("nan"),)},
        {"mean": (1, 2)},
        {"classes": tuple(map(str, range(1001)))},
    ],
)
def test_a_task_that_no_model_could_use_is_refused(change):
    with pytest.raises(ValidationError):
        TaskSpec(**FIELDS | change)
