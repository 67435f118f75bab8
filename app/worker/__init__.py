"""The worker: prepares models and runs grading jobs."""
