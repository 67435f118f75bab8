"""Reads what a policy said and called, by structure alone. What it meant is a model's question."""

from graders.replies.conversation import Exchange, exchanges, unread_in, why_ungradable

__all__ = ["Exchange", "exchanges", "unread_in", "why_ungradable"]
