"""A reader for each kind of file that lists recordings."""
