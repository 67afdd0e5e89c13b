from jaxrl_offline.experiments import EXPERIMENTS, find

__all__ = ["EXPERIMENTS", "find"]
