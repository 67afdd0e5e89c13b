"""From logged episodes to a ranking of policies and a verdict."""
