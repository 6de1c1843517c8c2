"""Training an episodic memory: first its finder, then its reader, then its confidence."""
