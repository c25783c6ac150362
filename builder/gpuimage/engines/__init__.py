"""Apptainer, Docker and Podman as builders of definition files, and the images that they keep."""
