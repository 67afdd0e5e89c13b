"""The migrations that the stored examples alone do not show to be complete."""

import dataclasses
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from flax import struct
from locations import STORED

import jaxrl_offline as jo
from jaxrl_offline import nn
from jaxrl_offline.agents import Agent, registry
from jaxrl_offline.runs.folder import find_runs
from jaxrl_offline.runs.record import RunRecord

RUNS = find_runs(STORED)


def test_every_agent_has_a_stored_run_whose_record_has_every_setting():
    """A new setting fails here until `legacy` says which value stands for the runs that lack it."""
    assert {run.record.agent for run in RUNS} == set(registry.FOR_EPISODES)
    for run in RUNS:
        settings = {field.name for field in dataclasses.fields(registry.FOR_EPISODES[run.record.agent].Config)}
        assert run.record.config.keys() == settings, run.path


def test_a_record_is_the_same_after_it_is_written_and_read():
    for run in RUNS:
        assert RunRecord.from_json(json.loads(json.dumps(run.record.to_json()))) == run.record


def critic_agent(layer_norm):
    class Critic:
        @struct.dataclass
        class Config:
            batch_size: int = struct.field(default=8, pytree_node=False)

        def make(config, spec):
            critics = nn.critics(3, 2, (4,), count=1, discrete=True, layer_norm=layer_norm)

            def update(key, state, batch):
                return state.minimize(lambda x: (critics(x, batch.observation, batch.action).mean(), {}), 0.1)

            def q_values(state, *inputs):
                return critics(state.params, *inputs)

            def act(key, state, observation):
                return q_values(state, observation)[0].argmax(axis=-1)

            return Agent(lambda key: nn.Learner.create(critics.init(key)), update, act, q_values=q_values)

    return Critic


def test_discrete_critics_that_were_given_no_layer_norm_go_on_without(fields, tmp_path):
    fields["actions"] = np.arange(200) % 2
    [run] = jo.train(critic_agent(False), fields, tmp_path, steps=2)
    inputs = fields["observations"][:5], fields["actions"][:5]
    expected = jo.load_policy(run.path, critic_agent(False)).q_values(*inputs)
    file = Path(run.path, "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 1, "agent_hash": None}))

    assert jo.load_policy(run.path, critic_agent(True)).q_values(*inputs) == pytest.approx(expected)
    [run] = jo.train(critic_agent(True), fields, tmp_path, steps=4)
    assert run.step == 4 and not any("norm" in name for name in np.load(Path(run.path, "state.npz")))


def test_an_agents_file_that_was_upgraded_trains_its_earlier_run_on(fields, tmp_path, caplog):
    agent = tmp_path / "own.py"
    agent.write_text("from jaxrl_offline.agents.bc import Config, make\n")
    [run] = jo.train(agent, fields, tmp_path / "run", hidden=(2,), steps=2)
    file = Path(run.path, "config.json")
    earlier = {"format_version": 2, "agent_hash": hashlib.sha256(b"before the upgrade").hexdigest()}
    file.write_text(json.dumps(json.loads(file.read_text()) | earlier))

    [run] = jo.train(agent, fields, tmp_path / "run", hidden=(2,), steps=4)
    assert run.step == 4 and "own.py may have changed" in caplog.text
    agent.write_text(agent.read_text() + "edited = True\n")
    with pytest.raises(jo.InputError, match="has changed"):
        jo.train(agent, fields, tmp_path / "run", hidden=(2,), steps=6)
