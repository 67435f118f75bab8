"""Reads traces from files and request bodies, as people and other tools save them."""

from graders.readers.records import Record, SizeLimits
from graders.readers.traces import read_records, read_traces, to_trace

__all__ = ["Record", "SizeLimits", "read_records", "read_traces", "to_trace"]
