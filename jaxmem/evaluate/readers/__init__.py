"""What an evaluation measures: the protocol, memories, and models shown some context."""
