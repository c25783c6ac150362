"""Build GPU container images on a cluster's login node, and run jobs from them.

The command line is the public interface. The modules of this package are not.
"""

__version__ = "0.2.0"
