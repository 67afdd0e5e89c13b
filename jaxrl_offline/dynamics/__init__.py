"""Learned models of the world: what follows an action, what it earns, and whether the episode ends."""

from jaxrl_offline.dynamics.ensemble import Ensemble, Prediction
from jaxrl_offline.dynamics.fitting import Config, fit
from jaxrl_offline.dynamics.model import Error, Model
from jaxrl_offline.dynamics.storage import load, load_or_fit, save

__all__ = ["Config", "Ensemble", "Error", "Model", "Prediction", "fit", "load", "load_or_fit", "save"]
