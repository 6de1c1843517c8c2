"""The Pallas kernel for TPUs."""
