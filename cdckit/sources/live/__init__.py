"""What every capture from a server, and every capture that follows, has in common."""
