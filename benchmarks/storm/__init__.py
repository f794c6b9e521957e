"""A seeded storm of faults against the real server, in which every answer is checked."""
