"""Schedulers: what GPUs they have, and jobs for them."""
