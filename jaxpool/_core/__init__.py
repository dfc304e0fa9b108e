"""One definition of each basic thing. Nothing here knows a kernel."""
