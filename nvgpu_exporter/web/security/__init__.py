"""What `--web.config.file` turns on. Imported only when there is one."""
