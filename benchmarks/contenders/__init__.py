"""One module per library. Each function prepares one task in that library's fastest usual way."""
