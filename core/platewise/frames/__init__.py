"""The data that steps receive: layouts, frames, object indexes and tracks."""
