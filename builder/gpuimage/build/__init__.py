"""From a lock to a verified image in the store."""
