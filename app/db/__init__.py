"""Postgres: tables, connections and migrations."""
