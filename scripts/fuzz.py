"""Damages small tables, times and headers at random. Each must load or be refused in one line."""

import json
import logging
import random
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import tyro

import jaxrl_offline as jo
from jaxrl_offline.io import d4rl
from jaxrl_offline.io.tables.bandit import BanditColumns, read_bandit_table
from jaxrl_offline.reports.summary import summarize

STEPS = """episode,time,obs_0,obs_town,action,reward,terminal,propensity,note
a,2024-01-31 09:00,0.5,Ulm,call,1.5,0,0.5,"x, y"
a,2024-02-01 10:30,,Rome,wait,-2,1,0.25,
b,2024-03-05 23:59,1250,Ulm,call,0,0,1,z
b,2024-03-06 00:10,7,Ulm,,,,,
"""
BANDIT = "action;reward;propensity;target_-5;target_5;age\n5;1,5;0,5;0,25;0,75;30\n-5;1.250,00;25%;1;0;\n"
JSON_LINES = '{"obs": [1, 2], "action": "a", "reward": 1}\n{"obs": [3, 4.5], "action": "b", "reward": 0}\n'
TIMES = "2024-01-31T12:00:00Z", "31.01.2024", "1/31/2024 9:00 PM", "31 Jan 24", "9:59:30,5", "1700000000", "0,5"
PIECES = [
    *",;\t|\"'\n\r #-+.:/%_e0159TZ[]{}*\0",
    "",
    "nan",
    "inf",
    "1e400",
    "9" * 30,
    "\u2212",
    "\u0663",
    "\u00b2",
    "true",
]
VALUES = None, True, -1, 0, 10**30, 1.5, "x", [], [[]], ["x"], [1, 2], {}, {"x": 1}


def damaged(text, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        end = start + rng.choice([0, 0, 1, 1, 2, 10, 60])
        text = text[:start] + rng.choice([rng.choice(PIECES), 2 * text[start:end]]) + text[end:]
    return text


def with_another_value(node, rng):
    if not (isinstance(node, dict | list) and node) or rng.random() < 0.2:
        return rng.choice(VALUES)
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    node[key] = with_another_value(node[key], rng)
    return node


def cases(folder, rng):
    """Yields a text, and a function that reads it."""

    def written(text, name="a.csv"):
        (folder / name).write_bytes(text.encode())
        return folder / name

    arrays = d4rl.to_mapping(jo.load_dataset(written(STEPS)))

    def with_header(text):
        data = jo.load_dataset(arrays | {"metadata/jaxrl_offline": np.array(text)})
        summarize(data)
        d4rl.to_mapping(jo.data.join(data, data))

    while True:
        yield damaged(STEPS, rng), lambda text: summarize(jo.load_dataset(written(text)))
        yield damaged(BANDIT, rng), lambda text: read_bandit_table(written(text), BanditColumns(context=("age",)))
        yield damaged(JSON_LINES, rng), lambda text: jo.load_dataset(written(text, "a.jsonl"))
        start = rng.choice(TIMES)
        rows = (f"a|{x}|0|0|0|0\n" for x in (start, damaged(start, rng), rng.choice([*TIMES, damaged(start, rng)])))
        yield "episode|time|obs|action|reward|terminal\n" + "".join(rows), lambda text: jo.load_dataset(written(text))
        yield json.dumps(with_another_value(json.loads(arrays["metadata/jaxrl_offline"]), rng)), with_header


def main(minutes: float = 10, seed: int = 0):
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)
    end = time.monotonic() + 60 * minutes
    faults = {}
    tried = 0
    with tempfile.TemporaryDirectory() as scratch:
        for text, read in cases(Path(scratch), random.Random(seed)):
            if time.monotonic() > end:
                break
            tried += 1
            try:
                read(text)
            except Exception as error:
                ours = [x for x in traceback.extract_tb(error.__traceback__) if "jaxrl_offline" in x.filename]
                place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}"
                if (not isinstance(error, jo.InputError) or "\n" in str(error)) and place not in faults:
                    faults[place] = error
                    print(f"{place}: {error!r:.200}\n    {text!r}", flush=True)
    print(f"{tried:,} inputs, {len(faults)} faults")
    sys.exit(bool(faults))


if __name__ == "__main__":
    tyro.cli(main)
