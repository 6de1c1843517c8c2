"""The command line: absl flags to library calls, nothing else."""
