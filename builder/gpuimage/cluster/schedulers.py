def is_queued(job: str) -> bool:
    return False
