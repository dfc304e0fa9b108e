"""What several window kernels are built from: reading taps, numbering winners, and counting."""
