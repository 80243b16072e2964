"""Threats, objectives, update rules and the one loop that joins them."""
