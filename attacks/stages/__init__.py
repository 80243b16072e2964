"""The stages of `auto` for each kind of model. They were chosen on AN4's validation speakers and on dev-clean."""
