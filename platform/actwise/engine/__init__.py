"""What one rank runs. It needs a process group, but not Ray."""
