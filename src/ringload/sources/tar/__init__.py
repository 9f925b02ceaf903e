"""`TarShards`, and the tar format."""
