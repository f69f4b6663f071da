"""How work becomes Prefect tasks, and the server and workers that they run on."""
