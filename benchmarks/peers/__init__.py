"""The engines that compare.py measures, behind one interface."""
