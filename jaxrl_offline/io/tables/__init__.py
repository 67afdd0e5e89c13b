"""Tables of text and numbers: their cells, and the steps or bandit rounds that they log."""
