"""The readers' tests share real samples, and keep TFDS from downloading."""

import pytest


@pytest.fixture
def samples(shared):
    return shared / "data/formats"


@pytest.fixture
def tfds_stays_here(tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))  # TFDS reads TFDS_DATA_DIR on import
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: pytest.fail("A download"))
