"""A damaged dataset file is refused in one line."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxrl_offline as jo
from jaxrl_offline.io import d4rl


@pytest.mark.quick_compilation
@pytest.mark.exact_matmul
def test_any_flipped_byte_of_an_npz_is_harmless_or_refused(fields, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **{name: values[:2] for name, values in fields.items()})
    whole, expected = (tmp_path / "a.npz").read_bytes(), jo.load_dataset(tmp_path / "a.npz")
    refused = 0
    for place in range(0, len(whole), 3):
        (tmp_path / "a.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            assert jo.load_dataset(tmp_path / "a.npz").steps.reward.tolist() == expected.steps.reward.tolist()
        except jo.InputError:
            refused += 1
    assert refused > len(whole) / 9


@pytest.mark.parametrize(
    "header", ["{", "[1]", '{"format_version": "1"}', '{"action_space": 3}', '{"env": 5}', '{"schema": {}}']
)
def test_a_malformed_header_gets_one_line(fields, header):
    with pytest.raises(jo.InputError, match="header"):
        jo.load_dataset(fields | {"metadata/jaxrl_offline": header})


@pytest.mark.parametrize(
    "change", [{"labels": [10**30, "b"]}, {"columns": [{"name": 1.5, "levels": None, "has_gaps": {}, "fill": None}]}]
)
def test_a_schema_with_values_of_other_types_gets_one_line(change):
    data = jo.load_dataset(pd.DataFrame({"obs": 0, "action": ["a", "b"], "reward": 0}))
    header = {"schema": data.schema.to_json() | change, "reference_returns": {}}
    with pytest.raises(jo.InputError, match="is malformed"):
        jo.load_dataset(d4rl.to_mapping(data) | {"metadata/jaxrl_offline": json.dumps(header)})
