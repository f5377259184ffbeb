"""Generate machine code. Read `builder` first: the other modules are written with it."""
