"""`TFRecords`, and the features of an Example."""
