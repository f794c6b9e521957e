"""What is kept on disk, so that a restart or a reboot forgets no problem."""
