"""All that the exporter remembers: one record for each GPU, one for the node, and the events.

`records` has the data. `reads`, `reports`, `cures` and `merge` are the pure steps that change it. `tracker` holds the
current value, and `store` keeps it on disk.
"""
