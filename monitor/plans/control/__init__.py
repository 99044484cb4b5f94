"""Process control: drift in a stream's organ doses, and the effect of an action."""
