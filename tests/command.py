"""The recmill command, in a process of its own."""

import os
import subprocess
import sys


def recmill_command(*arguments, settings=None, env=None, python=()):
    assignments = [part for key, value in (settings or {}).items() for part in ("--set", f"{key}={value}")]
    command = [sys.executable, *python, "-m", "flows.cli.app", *map(str, arguments), *assignments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=600)
