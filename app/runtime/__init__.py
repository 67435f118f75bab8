"""The processes that the service brings along: Postgres, Ollama and workers."""
