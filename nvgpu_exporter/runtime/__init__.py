"""What every part needs from the process that it runs in: errors, logs, signals and threads."""
