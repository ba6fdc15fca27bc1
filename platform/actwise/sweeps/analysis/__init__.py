"""What a sweep's trials show, in words and in a report."""
