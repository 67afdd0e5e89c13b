"""Writes the table of reproduced scores into the README and the manual, between their markers."""

import re
from pathlib import Path

from jaxrl_offline.experiments.benchmarks import reproduction, reproduction_file, reproduction_table

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    rows = reproduction_file.read(reproduction_file.OURS)
    whole = reproduction_table.of(reproduction.CELLS, rows).render("markdown")
    for page, text in {"README.md": whole.partition("\n\n")[0], "docs/reproduced.md": whole}.items():
        before, _, after = re.split(
            r"(?<=<!-- results -->\n)(.*)(?=<!-- end -->)", (ROOT / page).read_text(), flags=re.S
        )
        (ROOT / page).write_text(f"{before}\n{text}\n\n{after}")
