"""Generated traffic, and the splits of a series."""
