"""`ListFile`, and how it reads a list's layout off the list."""
