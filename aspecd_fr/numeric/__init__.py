"""Small numeric helpers that know nothing of modules or galleries."""
