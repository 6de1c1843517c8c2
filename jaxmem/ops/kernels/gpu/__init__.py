"""The gated delta rule in CUDA, compiled at first use, and an emulator that runs it on a CPU.

gated_delta.py   the operation and its gradient, as launches of four kernels
plan.py          how each kernel is built for a GPU
compilers.py     NVRTC and the C++ compiler, behind a cache on disk
launcher.py      the foreign call, into launcher.cc

*.cu             the kernels; problem.h has their equations
ptx.h            the instructions that they use; emulator.h has the same for a CPU
"""
