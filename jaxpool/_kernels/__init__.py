"""Kernels: arithmetic on resolved geometry, with no argument checks and no derivative rules.

`problems` says what they are asked, and `registry` chooses among them.
"""
