"""Tables and figures, all made from result records."""
