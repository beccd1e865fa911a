"""Runs the Nexmark queries in `bench/nexmark` on Tidemill and on Flink SQL."""
