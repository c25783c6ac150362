"""What runs where: the facts about CUDA, drivers and GPUs, and the verdict that follows."""
