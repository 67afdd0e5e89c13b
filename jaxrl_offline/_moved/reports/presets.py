from jaxrl_offline.experiments.presets import DATASETS, Preset, Published, preset, published

__all__ = ["DATASETS", "Preset", "Published", "preset", "published"]
