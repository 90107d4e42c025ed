import os

import pytest

from fedmrl.errors import InputError
from fedmrl.files import hold_folder, write_atomic


def test_a_secret_is_its_owners_alone_and_no_draft_stays(tmp_path):
    write_atomic(tmp_path / "key", "old")
    write_atomic(tmp_path / "key", b"new", secret=True)
    assert [(file.name, file.read_text(), file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [
        ("key", "new", 0o600)
    ]


def test_a_folder_has_one_holder_who_clears_old_drafts(tmp_path):
    old, fresh = tmp_path / ".a.1.draft", tmp_path / ".a.2.draft"
    old.touch()
    fresh.touch()
    os.utime(old, (0, 0))
    with hold_folder(tmp_path), pytest.raises(InputError, match="another fedmrl process"), hold_folder(tmp_path):
        pass
    assert (old.exists(), fresh.exists()) == (False, True)
