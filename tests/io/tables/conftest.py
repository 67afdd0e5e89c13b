"""Reading a table from the text of its file."""

import pytest

import jaxrl_offline as jo


@pytest.fixture
def load(tmp_path):
    def read(text, name="steps.csv", **choices):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return jo.load_dataset(tmp_path / name, **choices)

    return read
