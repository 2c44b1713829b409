"""A decoder's pass, for the target or a drafter: its layout, its shapes and its graphs."""
