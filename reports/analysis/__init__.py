"""From rows to rates, intervals, checks and findings."""
