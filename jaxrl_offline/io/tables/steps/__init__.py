"""Tables with a row for each step of an episode."""
