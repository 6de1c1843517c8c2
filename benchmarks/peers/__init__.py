"""Other people's systems, set up to be measured beside ours."""
