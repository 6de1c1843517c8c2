"""One run on a new device: are the kernels right there, and how fast is jaxmem?"""
