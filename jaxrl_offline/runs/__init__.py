"""What is stored about a run: its record, its folder and its checkpoints."""
