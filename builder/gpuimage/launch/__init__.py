"""From a command line to `exec apptainer`. This is a job's hot path, so it imports little."""
