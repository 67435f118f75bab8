"""The flipgrade service."""
