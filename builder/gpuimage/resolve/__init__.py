"""From a recipe and its target GPUs to a lock. Nothing here looks at the machine that it runs on."""
