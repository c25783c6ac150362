"""An image as a file: its formats, its manifest, and the store that keeps it."""
