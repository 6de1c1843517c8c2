"""Public data sets as streams, a module each, with every question placed at its evidence."""
