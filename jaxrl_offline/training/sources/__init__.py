"""Where the loop gets its rows from."""
