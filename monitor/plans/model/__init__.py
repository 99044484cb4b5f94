"""What is learnt from a stream of plans."""
