"""Sequence pooling: padded, packed and segmented batches all become groups of rows."""
