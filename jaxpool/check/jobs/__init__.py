"""The jobs of the check. Each declares its inputs, jaxpool's call, the plain way to write it in
JAX, the same job in other libraries (its peers), and its oracle.
"""
