"""Reading video and audio files, through FFmpeg (as PyAV) and libsndfile."""
