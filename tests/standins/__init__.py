"""Stand-ins for a GPU and its libraries. They compute on the CPU, and enforce the documented rules.

Passing against them shows that a backend uses the interfaces as documented, and nothing more.
"""
