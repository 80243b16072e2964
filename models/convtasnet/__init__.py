"""ConvTasNet as Asteroid builds it, and the two small separators that mishear trains."""
