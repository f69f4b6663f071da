"""What `forget` has found: what it removes, what it keeps, and what it cannot reach."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path


@dataclass
class Findings:
    """Each dict maps a path or an address to the reason why it is listed.

    Attributes:
        removed: What goes, in the order in which it has to be removed.
        kept: What holds the users, and is protected.
        not_reached: What holds them or may do so, and is not recmill's to remove.
    """

    removed: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    not_reached: dict[str, str] = field(default_factory=dict)
    _steps: dict[str, Callable[[], object]] = field(default_factory=dict)

    def remove_later(self, path: Path, why: str, step: Callable[[], object] | None = None) -> None:
        """List a file or folder as removed. `step` does that, and by default deletes it."""
        self.removed[str(path)], self._steps[str(path)] = why, step or partial(delete, path)

    def remove_now(self) -> None:
        """Take the steps in order. The first failure stops them, so that what shows the lineage is still there."""
        for step in self._steps.values():
            step()


def delete(path: Path) -> None:
    """Delete a file or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
