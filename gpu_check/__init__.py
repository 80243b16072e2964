"""`mishear gpu-check`: everything that mishear does, once on a device and without a download."""
