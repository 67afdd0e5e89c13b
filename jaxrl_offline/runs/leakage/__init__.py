"""Recognising the rows that trained a run, so that they never judge it."""
