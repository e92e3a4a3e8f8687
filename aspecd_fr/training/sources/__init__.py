"""Photos to train on, and how they become labelled templates."""
