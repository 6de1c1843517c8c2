"""What the memories answer rightly: the figures on their cards."""
