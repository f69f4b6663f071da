"""Prefect's settings, which it reads from the environment when it is first imported."""

import os
from pathlib import Path

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}

LOOPBACK = ("127.0.0.1", "localhost")

DEFAULTS = {
    # A failure is reported once, by the command. The server still gets every record.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_EXTRA_LOGGERS": "recmill",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
}


def configure_prefect(data_dir: Path) -> None:
    """Switch off telemetry, and keep Prefect's files in the data directory unless PREFECT_HOME is set."""
    os.environ.update(NO_TELEMETRY)
    bypass_proxy_for_loopback()
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    if not os.environ.get("PREFECT_HOME"):
        home = data_dir / "prefect"
        home.mkdir(parents=True, exist_ok=True)
        os.environ["PREFECT_HOME"] = str(home)


def bypass_proxy_for_loopback() -> None:
    """Add loopback to no_proxy, or Prefect's client would send its calls for a local server to the proxy."""
    from urllib.request import getproxies

    proxies = getproxies()
    hosts = proxies.pop("no", "").replace(",", " ").split()
    if not proxies or hosts == ["*"]:
        return
    # On macOS and Windows, the system's proxy settings are no longer read once any of these variables is set.
    for scheme, address in proxies.items():
        os.environ.setdefault(f"{scheme}_proxy", address)
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(dict.fromkeys([*hosts, *LOOPBACK]))
