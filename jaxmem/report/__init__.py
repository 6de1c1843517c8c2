"""Tables, plots and pages from finished evaluations."""
