"""ConvTasNet as Asteroid builds it, and the small variant that trains on a CPU."""
