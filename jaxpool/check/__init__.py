"""`python -m jaxpool.check`. The command is public, and the modules behind it are not."""
