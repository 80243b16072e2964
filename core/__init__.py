"""Audio, text, batches and errors: what every other layer shares."""
