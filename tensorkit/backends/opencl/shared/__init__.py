"""What several kernel families use: the host's side of opencl/shared."""
