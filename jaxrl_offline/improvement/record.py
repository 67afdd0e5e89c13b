"""improve.json: what was asked for in a folder, and the choice once it is made."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from jaxrl_offline import settings
from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.improvement.choosing import Candidate

FORMAT_VERSION = 1
_NAME = "improve.json"


@dataclasses.dataclass(frozen=True)
class Record:
    fingerprint: str
    """That of the data."""
    settings: dict[str, Any]
    candidates: tuple[Candidate, ...] = ()
    chosen: int | None = None
    """The place of the chosen candidate."""

    @classmethod
    def read(cls, folder: Path) -> "Record":
        file = folder / _NAME
        try:
            stored = json.loads(file.read_bytes())
            version = stored.pop("format_version")
            found = [Candidate(**x | {"warnings": tuple(x["warnings"])}) for x in stored.pop("candidates")]
            record = cls(**stored, candidates=tuple(found)) if version <= FORMAT_VERSION else None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"{file}: malformed: {first_line(error)}") from None
        if record is None:
            raise InputError(f"{file}: written by a newer jaxrl-offline (format {version}); upgrade")
        return record

    def write(self, folder: Path) -> None:
        with files.replacing(folder / _NAME) as file:  # an estimate may be NaN, which `write_json` refuses
            file.write(json.dumps({"format_version": FORMAT_VERSION} | dataclasses.asdict(self), indent=2).encode())

    def resumed_in(self, folder: Path) -> "Record":
        """Returns the folder's record of the same request, or this one if the folder is new."""
        if not (folder / _NAME).exists():
            if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
                raise InputError(f"{folder} holds other files. Use another --out")
            return self
        earlier = self.read(folder)
        if earlier.fingerprint != self.fingerprint:
            raise InputError(f"{folder} was begun with other data, or other columns of them. Use another --out")
        for name, value in self.settings.items():
            if (was := earlier.settings.get(name)) != value:
                given = f"{settings.flag(name)} {settings.spell(was)}, not {settings.spell(value)}"
                raise InputError(f"{folder} was begun with {given}. Use another --out")
        return earlier
