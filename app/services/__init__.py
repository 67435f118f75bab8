"""What the service does. A function here works inside its caller's transaction."""
