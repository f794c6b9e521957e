"""Which GPU is sick, why, and what to do. Pure functions and tables, which keep nothing."""
