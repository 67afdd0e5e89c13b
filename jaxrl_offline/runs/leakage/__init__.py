"""Detecting leakage: recognising the rows that trained a run, so that it is never evaluated on them."""
