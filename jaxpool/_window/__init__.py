"""Window pooling: arguments, then a `PoolSpec`, then geometry, then a kernel."""
