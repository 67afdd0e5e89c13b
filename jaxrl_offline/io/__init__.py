"""A reader, and where it makes sense a writer, for each format. Each is imported on use, with the library behind it."""
