"""Tables: Arrow data in memory or in files, Hugging Face data sets, and Parquet."""
