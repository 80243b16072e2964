"""How the perturbation moves from one iterate to the next."""
