"""From a job's log to the causes of its failure."""
