"""The released import paths of public modules that now live elsewhere.

A package adds its folder here to its search path, so that these forwards need not stand among its own files.
"""

from pathlib import Path


def folder_for(package: str) -> str:
    return str(Path(__file__).with_name(package))
