"""Bills, and the story of one job, from the history in Prometheus."""
