"""The files of the shipped vector memories."""

import hashlib

import pytest

from jaxmem.memory import weights


@pytest.mark.parametrize(
    ("name", "digest"), [("associative", "56092754ea3d10b0"), ("smollm2-135m", "a8ebcad61b890f93")]
)
def test_weights_are_small_and_never_change_since_states_belong_to_them(name, digest):
    stored = weights.find(name).read_bytes()
    assert len(stored) < 10_000_000
    assert hashlib.sha256(stored).hexdigest().startswith(digest)
