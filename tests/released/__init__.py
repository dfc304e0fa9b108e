"""What release 0c471bb did, as `record.py` wrote it down by running that release."""
