import sys

import pytest

from graders.errors import InputError
from graders.readers.files import needs_formats
from tests.support.importing import LFS_POINTER, gather


def test_a_missing_library_is_told_with_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    told = r"^a.h5: needs h5py, which is not installed; run `pip install '.\[formats\]'`"
    with pytest.raises(InputError, match=told), needs_formats("a.h5"):
        import h5py  # noqa: F401


def test_a_git_lfs_pointer_is_told_with_the_fix(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(LFS_POINTER)
    for given in (tmp_path, tmp_path / "a.jsonl"):
        with pytest.raises(InputError, match=r"Git LFS pointer.*`git lfs pull`"):
            gather(given)
    (tmp_path / "b.jsonl").write_text('{"instruction": "Wave.", "response": "No."}')
    traces, (warning,) = gather(tmp_path)
    assert len(traces) == 1
    assert "a.jsonl is a Git LFS pointer" in warning
