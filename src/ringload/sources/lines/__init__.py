"""`JsonLines` and `TextLines`, and the files of lines that they read."""
