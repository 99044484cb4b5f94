"""The pelvic paper's DVH model."""
