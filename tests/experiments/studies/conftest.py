"""Each study runs at a size that takes seconds."""

import pytest


@pytest.fixture
def reproduce(cli, tmp_path):
    def run(name, *flags):
        tables = cli.json("reproduce", name, "--out", tmp_path, *flags)["tables"]
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return tables.values()

    return run
