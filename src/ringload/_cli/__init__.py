"""The commands of the `ringload` program."""
