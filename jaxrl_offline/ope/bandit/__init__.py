"""From a log with one decision in each row to a verdict."""
