"""The speed suite. Each section is a module with `works(bench)`, and runs in its own process."""
