"""What a loader reports about its own run. Nothing here is public but `Loader.stats()`."""
