"""The episodic memory: token ids in slots, found by key and by word, and read again."""
