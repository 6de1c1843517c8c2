"""STRATA: recall by age."""
