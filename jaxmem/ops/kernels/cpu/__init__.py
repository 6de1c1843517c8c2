"""The C++ kernels for CPUs, and how JAX calls them."""
