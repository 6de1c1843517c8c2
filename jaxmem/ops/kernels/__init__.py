"""Hand-written forms of the operations in `jaxmem.ops`. None is a second operation."""
