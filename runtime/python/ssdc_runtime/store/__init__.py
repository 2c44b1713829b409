"""Writing a bundle's folder, so that no failure loses what was there."""
