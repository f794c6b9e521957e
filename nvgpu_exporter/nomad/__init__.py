"""A Nomad device plugin. Importing its `server` loads gRPC."""
