"""One kept policy of a run, as a run of its own that can be loaded, judged and exported."""

import dataclasses
import shutil
from pathlib import Path

from jaxrl_offline._util import files
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.leakage.fingerprints import TrainingFingerprint


def extract(run: RunFolder, step: int, path: Path, fingerprint: TrainingFingerprint, env: str | None) -> None:
    """Copies the policy of this step. `fingerprint` covers all that led to it, such as the episodes that chose it."""
    own = RunFolder(path)
    for source, copy in (run.policy_file_at(step), own.policy_file), (run.support_file, own.support_file):
        with source.open("rb") as original, files.replacing(copy) as file:
            shutil.copyfileobj(original, file)
    own.episodes_file.unlink(missing_ok=True)
    fingerprint.save(own.episodes_file)
    files.write_json(own.status_file, {"status": "finished", "step": step})
    own.write_record(dataclasses.replace(run.record, env=env))  # last, since it makes the folder a run
