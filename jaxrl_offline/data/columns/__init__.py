"""What the columns of a dataset are called, and how two datasets' columns are matched."""
