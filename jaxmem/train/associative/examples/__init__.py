"""From streams to the arrays that a step takes."""
