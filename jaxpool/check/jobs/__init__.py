"""Each kind of job, declared once: its inputs, jaxpool's call, the plain way, peers and oracle."""
