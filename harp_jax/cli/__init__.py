"""The `harp` command. Modules here import the library only once their flags have parsed."""
