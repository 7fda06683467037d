"""The kernels of `tk.compile`, each written for its own formula. See opencl/fused/fused.cl."""

from tensorkit.backends.opencl.fused import kernel as kernel
