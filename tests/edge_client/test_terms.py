import pytest

from edge_client.terms import Terms
from fedmrl.defences import Defences
from fedmrl.errors import InputError


@pytest.mark.parametrize(
    ("joined", "later"),
    [
        (Defences(secure=True), Defences()),
        (Defences(secure=True, secure_minimum=5), Defences(secure=True)),
        (Defences(epsilon=2), Defences(epsilon=50)),
    ],
)
def test_a_restarted_device_refuses_weaker_defences_than_it_joined_under(tmp_path, joined, later):
    Terms.of(tmp_path).under(joined, tmp_path)
    assert Terms.of(tmp_path).under(joined, tmp_path).defences == joined
    with pytest.raises(InputError, match="sends nothing"):
        Terms.of(tmp_path).under(later, tmp_path)
