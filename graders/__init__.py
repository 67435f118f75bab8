"""Grades embodied safety traces. This package needs no service and no database."""
