"""The files and folders of the repository that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"
FRAGILE = Path(__file__).with_name("fragile_agent.py")
EXAMPLE = ROOT / "examples/best_of_k.py"
