"""Off-policy estimates as text, JSON, plots and pages."""
