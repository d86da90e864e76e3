"""Offline processing of video files: replay, reports and calibration."""
