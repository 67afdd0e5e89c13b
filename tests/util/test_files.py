"""Files and the compilation cache survive two writers and damage."""

import pytest
from processes import run_program

from jaxrl_offline._util import files


def test_two_writers_of_one_file_leave_one_whole(tmp_path):
    with files.replacing(tmp_path / "out") as first:
        first.write(b"long and first")
        with files.replacing(tmp_path / "out") as second:
            second.write(b"short")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"long and first"]


@pytest.mark.slow
def test_the_compilation_cache_heals(table_run):
    def entries():
        done = run_program("predict", table_run, "log.csv", "--out", "advice.csv", "--overwrite", **everything)
        assert done.returncode == 0 and b"Warning" not in done.stderr
        return {x.name: x.stat().st_size for x in folder.glob("*-cache")}

    everything = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    folder = files.cache_folder() / "compiled"
    whole = entries()
    (folder / max(whole, key=whole.get)).write_bytes(b"cut")
    (folder / "stray-cache").write_bytes(b"with no time of access")
    mended = entries()
    assert mended.keys() == whole.keys() and min(mended.values()) > 100
