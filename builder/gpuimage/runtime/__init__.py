"""The container runtime, and the root filesystem that it is given."""
