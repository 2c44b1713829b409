"""`ssdc doctor`: what a machine has, and whether each platform really works on it."""
