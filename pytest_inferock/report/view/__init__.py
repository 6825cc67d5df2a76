"""What a receipt says, as plain text in reading order. The renderers only lay it out and escape it."""
