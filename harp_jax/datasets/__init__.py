"""What models are trained and judged on: histories of a network, and a corpus of many."""
