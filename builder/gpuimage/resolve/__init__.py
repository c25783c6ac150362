"""From a recipe and its target GPUs to a lock. Nothing here looks at the machine it runs on."""
