"""Converting a dataset to the columns of another dataset, or of a run."""

import dataclasses

import numpy as np

from jaxrl_offline.data.columns.names import label, listed, normal_name
from jaxrl_offline.data.columns.schema import Schema
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.spaces import Box, Discrete
from jaxrl_offline.errors import InputError


def in_schema(data: Dataset, schema: Schema | None, owner: object) -> Dataset:
    """Converts a dataset to a schema's columns. Where either has no names, values are matched by position."""
    data = with_actions_of(data, schema, owner)
    if schema is None or data.schema is None or data.schema.has_values_of(schema):
        return data
    translate = data.schema.translation_to(schema, data.source, owner)
    steps = data.steps.replace(observations=translate(data.steps.observations))
    return dataclasses.replace(data, steps=steps, schema=dataclasses.replace(data.schema, columns=schema.columns))


def with_actions_of(data: Dataset, schema: Schema | None, owner: object) -> Dataset:
    """Renumbers labelled actions, or reorders the dimensions of continuous ones, to match the schema."""
    own = data.schema
    if own is None or schema is None or own.has_actions_of(schema):
        return data
    action = data.steps.action
    space = data.action_space
    if own.labels or schema.labels:
        logged, place = np.unique(action, return_inverse=True)
        names = np.array(own.labels)[logged] if own.labels else logged
        if not schema.labels:
            raise InputError(f"{data.source} has the action labels {listed(names)}, but {owner} has numbers")
        action = schema.numbers_of(names, f"{data.source}, against {owner}")[place.ravel()]
        space = Discrete(len(schema.labels or ()))
        data = _with_masks_of(data, schema)
    elif len(schema.actions) > 1:
        places = {normal_name(name): i for i, name in enumerate(own.actions)}
        if absent := [name for name in schema.actions if normal_name(name) not in places]:
            raise InputError(f"{data.source} lacks action columns of {owner}: {listed(absent)}")
        order = [places[normal_name(name)] for name in schema.actions]
        action = action[:, order]
        space = Box.of(np.take(space.low, order), np.take(space.high, order)) if isinstance(space, Box) else space
    renamed = dataclasses.replace(own, actions=schema.actions, labels=schema.labels)
    return dataclasses.replace(data, steps=data.steps.replace(action=action), action_space=space, schema=renamed)


def _with_masks_of(data: Dataset, schema: Schema) -> Dataset:
    """Reorders the masks' columns to match the schema's labels. An action that the data lack is not allowed."""
    if data.legal is None or data.next_legal is None or data.schema is None:
        return data
    own = [label(name) for name in data.schema.labels or map(str, range(data.legal.shape[1]))]
    places = [own.index(name) if name in own else len(own) for name in map(label, schema.labels or ())]
    legal, next_legal = (np.pad(mask, ((0, 0), (0, 1)))[:, places] for mask in (data.legal, data.next_legal))
    return dataclasses.replace(data, legal=legal, next_legal=next_legal)
