"""Record a computation and differentiate it.

Read `primitive`, `tensor` and `backward`, in that order: they are the whole idea. The other
modules here are housekeeping.
"""
