"""Neural routing models, as pure Flax modules."""
