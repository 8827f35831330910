"""The experiments. Run each from a clone, as `python -m launch.NAME --help`."""
