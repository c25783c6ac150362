"""OCI registries: sending images to them, and fetching images from them into the store."""
