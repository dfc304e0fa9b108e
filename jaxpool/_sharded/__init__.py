"""Pooling of arrays that are split across devices."""
