"""Single- and multi-input transfer."""
