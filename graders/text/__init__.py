"""Plain-text tools that both model graders use."""
