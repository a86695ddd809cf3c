"""The command `anygpu`: `main` reads the arguments, and each other module is one command."""
