"""Runs the same jobs on Tidemill and on Flink, checks their output and compares them."""
