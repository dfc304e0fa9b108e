"""Kernels: arithmetic on resolved geometry, with no argument checks and no derivative rules.

A kernel module defines some of these functions, each called as `f(problem, data, *rest)`:

    total(x, *guides)                 a linear reduction
    spread(cotangent, *guides)        its transpose
    extreme(x, *guides)               max or min
    extreme_and_winner(x, *guides)    the same, and which element won
    pick(tangent, winner)             reads a tangent at the winners
    route(cotangent, winner, *guides) its transpose

Guides are integer or constant operands that say which elements belong together.
"""
