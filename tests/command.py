"""The recmill command, in a process of its own."""

import os
import subprocess
import sys


def command_line(*arguments, settings=None, python=()):
    assignments = [part for key, value in (settings or {}).items() for part in ("--set", f"{key}={value}")]
    return [sys.executable, *python, "-m", "flows.cli.app", *map(str, arguments), *assignments]


def recmill_command(*arguments, env=None, **options):
    command = command_line(*arguments, **options)
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=600)
