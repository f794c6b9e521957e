"""A fleet as tables, or as JSON."""
