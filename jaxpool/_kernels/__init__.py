"""The groups that statistics are computed over, and the kernels that do the arithmetic.

There is a folder for each family: windows, rows, spans, boxes and placement. In each, `problem.py`
says what a kernel is asked and what its derivatives are, and `table.py` chooses among the kernels.
`tables.py` here lists all the tables. Arguments are checked before they arrive.
"""
