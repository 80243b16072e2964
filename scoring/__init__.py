"""Error rates, distortion and the result record."""
