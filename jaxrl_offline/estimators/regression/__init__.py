"""Models of rewards and propensities."""
