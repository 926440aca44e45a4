"""The `thrust-rl` program: one module for each subcommand."""
