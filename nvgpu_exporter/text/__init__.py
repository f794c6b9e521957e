"""Reading and writing text: files, durations and tables."""
