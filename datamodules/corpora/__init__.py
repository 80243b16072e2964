"""A reader for each corpus that has a layout of its own."""
