"""What cannot ship with `jaxpool.check`. Run `python -m benchmarks.NAME` from the checkout."""
