"""The node's own books: who used each GPU, its main readings, its verdicts and its faults, in one SQLite file.

`entries` turns snapshots into rows, `database` stores them, and `keeper` is the thread that does so. `questions` reads
them, for the web routes and for `report` alike.
"""
