"""The comparison of retention arms at an equal budget."""
