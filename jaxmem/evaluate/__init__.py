"""STRATA and SRRM, on any reader."""
