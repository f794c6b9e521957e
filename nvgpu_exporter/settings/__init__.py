"""Every setting is a flag and a variable. Each module holds the settings of one topic."""
