"""What is done to the text of messages: markup, masks and filters."""
