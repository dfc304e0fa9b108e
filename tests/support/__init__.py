"""Oracles, generators and runners that the tests share."""
