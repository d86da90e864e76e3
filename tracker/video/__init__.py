"""Frames, decoding, video files and the recording format."""
