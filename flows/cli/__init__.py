"""The recmill command, one file per subcommand."""
