"""What ties ringload to other libraries. Each module imports its own, so nothing is loaded here."""
