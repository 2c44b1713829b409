"""Putting a bundle together: what it will hold, its graphs and steps, and its folder."""
