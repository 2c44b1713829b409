"""What a build will need, worked out from configs alone, and whether it fits."""
