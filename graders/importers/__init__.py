"""The formats that `graders import` reads: a module each, with `sniff` and `read`."""

from graders.importers.source import Source, UnreadError

__all__ = ["Source", "UnreadError"]
