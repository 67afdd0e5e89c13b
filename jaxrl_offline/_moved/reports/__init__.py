"""Forwards from `jaxrl_offline.reports`."""
