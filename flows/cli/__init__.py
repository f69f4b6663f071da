"""The recmill command, one file for each subcommand or family of them."""
