"""Code that runs inside images. It stands alone, and works on Python 3.6.

The launcher binds this folder in, so it also serves images that are older or foreign.
"""
