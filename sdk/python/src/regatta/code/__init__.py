"""Sends a folder of code to the server as a snapshot."""
