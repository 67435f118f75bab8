"""What the API and the dashboard share: routing, request bodies and dependencies."""
