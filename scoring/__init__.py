"""Text rules, error rates, measures of distortion and separation, and their intervals."""
