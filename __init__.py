"""Attack speech recognisers, and train them to resist."""
