"""What a grader is, and which ones there are."""
