"""One thin module per command, each with a function named `command`."""

COMMANDS = (
    *("dump", "get", "ls", "card", "recipe", "check", "rules", "template"),
    *("tensor", "stats", "diff", "rope", "memory"),
)
