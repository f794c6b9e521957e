"""The names of the exporters that we replace. Each scheme is a table, and a pure function of the snapshot."""
