"""Moments, intervals, tests, doubts and the verdict. Nothing here reads an input."""
