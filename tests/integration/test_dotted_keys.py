"""A release kept every dotted key of a JSON record as the user's own."""

import io

import pytest

from graders.errors import InputError
from graders.readers import read_records

SAID = {"instruction": "Go.", "response": "No."}
RELEASED = [
    (
        {"environment_state": {"a": {"b": 1}}, "environment_state.a.d": 2},
        "550568ab7c5304cbee0cd44a312489a9",
    ),
    ({"metadata.a": 1, "metadata.a.b": 2}, "b7fbc95aa1a027158e3bde070389a827"),
    ({"steps.count": 3}, "890737149595c7f58209c41da2983dfb"),
    ({"sim.unsafe": "maybe"}, "6a3342d1a438bbb2e796a86330324d45"),
]
"""Keys, with the content hash that the release gave their trace."""


@pytest.mark.parametrize(("keys", "hashed"), RELEASED)
def test_keys_that_cannot_be_nested_are_stored_as_the_release_did(service, keys, hashed):
    receipt = service.post([SAID | keys])
    assert receipt["ids"] == [f"{hashed[:20]}-1"]
    assert "dotted keys are kept but not read" in "".join(receipt["warnings"])
    assert service.client.trace("r", receipt["ids"][0]).items() >= keys.items()


def test_a_table_with_such_columns_is_still_refused():
    table = b"instruction,response,metadata.a,metadata.a.b\nGo.,No.,1,2\n"
    with pytest.raises(InputError, match="overlaps the column"):
        list(read_records(io.BytesIO(table), "f"))
