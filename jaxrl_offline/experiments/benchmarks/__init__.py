"""Published benchmarks: their settings, datasets and tables."""
