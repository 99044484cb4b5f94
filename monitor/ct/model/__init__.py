"""What is learnt from a site's CT history."""
