"""Inspecting, maintaining and sharing the store of a data directory."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flows.jobs.repair import repair as repair_damage
from flows.runtime.errors import public
from flows.runtime.lineage import trace_lineage
from flows.runtime.model_stages import EVALUATE, MODEL, RECOMMENDATIONS, TRAIN
from flows.runtime.name_history import describe_history, find_name
from flows.runtime.references import (
    KEY_PREFIX,
    KINDS,
    find_artifact,
    find_location,
    find_model,
    is_model,
    kind_of,
    parse_name,
)
from flows.runtime.request import RAW, STORE, StrPath, check_at_least, data_directory
from flows.runtime.vector_stages import PROBE, TUNED_VECTORS, VECTORS_FILE
from pipeline.config.schema import PROFILE_TAGS
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.snapshots.folder import remove_unused
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import matches_checksum, open_artifact, read_manifest
from pipeline.store.atomic import write_atomically
from pipeline.store.copies import record_copy
from pipeline.store.gc import MIN_RETENTION_DAYS, collect_garbage
from pipeline.store.hashing import HASHES, FileHashes
from pipeline.store.inventory import list_locations
from pipeline.store.latest import lift_hold, list_latest, move_latest, read_latest, roll_back
from pipeline.store.location import ArtifactLocation
from pipeline.store.verification import Verifier
from recmodels.evaluation.notes import SAMPLED_CANDIDATES


class Store:
    """The store of a data directory. Each method does what the command of its name does.

    A `reference` is a result of a function here, a folder, the start of a key, or RECIPE or RECIPE:MODEL for the
    latest. A method that returns a dict or a list returns what its command prints with --json.

    Args:
        data_dir: The data directory, as in `prepare`.

    Example:
        >>> prepared = recmill.prepare("shop/recipe.toml")
        >>> recmill.Store().path("shop") == prepared.path
        True
    """

    @public
    def __init__(self, data_dir: StrPath | None = None) -> None:
        self.data_dir = data_directory(data_dir)
        self._root = self.data_dir / STORE

    @public
    def path(self, reference: StrPath) -> Path:
        """Return an artifact's folder. Its files never change.

        Args:
            reference: The artifact.
        """
        return find_artifact(os.fspath(reference), self.data_dir, check="quick").path

    @public
    def ls(self, *, all_stages: bool = False) -> list[dict[str, Any]]:
        """List the datasets, models and benchmarks, the last used first.

        Args:
            all_stages: Whether to list the intermediate stages too.
        """
        names, entries = list_latest(self._root), []
        for location in sorted(list_locations(self._root), key=lambda location: -location.folder.stat().st_mtime):
            manifest = read_manifest(location.folder)
            # A model's line already has its evaluation.
            if not manifest or not (all_stages or kind_of(manifest) in KINDS.keys() - {EVALUATE}):
                continue
            is_whole = matches_checksum(manifest) and open_artifact(location.folder)
            entries.append(
                {
                    # Programs written for release 0.1.0 find the models by this value.
                    "stage": TRAIN if location.stage == MODEL else location.stage,
                    "kind": kind_of(manifest),
                    "key": location.key,
                    "what": describe_artifact(manifest) if is_whole else "damaged",
                    "bytes": sum(file["bytes"] for file in manifest["files"].values()),
                    "used": format_time(location.folder.stat().st_mtime),
                    "latest": [str(name) for name, named in names.items() if named == location],
                    "pinned": location.pin_file.exists(),
                    "path": str(location.folder),
                }
            )
        return entries

    @public
    def show(self, reference: StrPath) -> dict[str, Any]:
        """Trace a model or a dataset back to the raw files that it was made from.

        Args:
            reference: The model or the dataset.
        """
        artifact = find_artifact(os.fspath(reference), self.data_dir, check="sizes")
        return {"what": describe_artifact(artifact.manifest), **trace_lineage(artifact, self.data_dir)}

    @public
    def diff(self, old: StrPath, new: StrPath, *, trust_code: bool = False) -> dict[str, Any]:
        """Compare the settings, sources, files and rows of two datasets, and of two models also metrics and lists.

        Args:
            old: A dataset or a model.
            new: Another of the same kind.
            trust_code: Whether to import a class that a model folder names.
        """
        references = (os.fspath(old), os.fspath(new))
        if is_model(references[0], self.data_dir):
            from flows.runtime.model_diff import diff_models

            first, second = (find_model(one, self.data_dir, trust_code) for one in references)
            return diff_models(first, second, self.data_dir)
        from pipeline.inspection.diff import diff_datasets

        return diff_datasets(*(find_artifact(one, self.data_dir, DATASET) for one in references))

    @public
    def history(self, name: StrPath) -> dict[str, Any]:
        """Say where a name points, whether it is held, and what has happened to it, newest first.

        Args:
            name: RECIPE:MODEL, or RECIPE for a dataset.
        """
        return describe_history(find_name(os.fspath(name), self._root), self._root)

    @public
    def rollback(self, name: StrPath, *, to: str | None = None, lift: bool = False, reason: str = "") -> dict[str, Any]:
        """Move a name back, and hold it there: no run moves it until the hold is lifted. Return its history.

        Args:
            name: RECIPE:MODEL, or RECIPE for a dataset.
            to: The start of a key in its history. The default is what it pointed to before the present artifact.
            lift: Whether to end the hold instead. With `to`, the name is moved first.
            reason: A note for the history.

        Example:
            >>> first = recmill.train("shop/recipe.toml", model="popularity")
            >>> second = recmill.train("shop/recipe.toml", model="popularity", settings={"seed": 1})
            >>> recmill.Store().rollback("shop:popularity")["key"] == first.path.name
            True
        """
        found = find_name(os.fspath(name), self._root)
        if to is not None or not lift:
            roll_back(self._root, found, to, reason)
        if lift:
            lift_hold(self._root, found, reason)
        return describe_history(found, self._root)

    @public
    def verify(self, *, repair: bool = False) -> dict[str, Any]:
        """Hash every file of the store and every download, and report the damage.

        Args:
            repair: Whether to move what is damaged aside, and build or pull it again.
        """
        self._require_store()
        verifier = Verifier()
        damage = list(verifier.find_damage(self._root, self.data_dir / RAW))
        not_repaired = repair_damage(damage, self.data_dir) if repair else []
        return {
            "files": verifier.files_read,
            "damage": {str(found.path): found.problem for found in damage},
            "not_repaired": [str(folder) for folder in not_repaired],
        }

    @public
    def pin(self, reference: StrPath, *, remove: bool = False) -> Path:
        """Keep an artifact and all that it was made from safe from `gc`, and return its folder.

        Args:
            reference: The artifact.
            remove: Whether to take the pin away instead.
        """
        location = find_location(os.fspath(reference), self.data_dir)
        if remove:
            location.pin_file.unlink(missing_ok=True)
        else:
            write_atomically(location.pin_file, "")
        return location.folder

    @public
    def gc(self, *, days: int = MIN_RETENTION_DAYS, dry_run: bool = False) -> dict[str, Any]:
        """Remove what is not pinned, latest, kept for a rollback, being built, placed by hand or recently used.

        Args:
            days: What was used within this many days is kept. It cannot be less than the default.
            dry_run: Whether to only say what would be removed.
        """
        self._require_store()
        collected = collect_garbage(self._root, check_at_least("days", days, MIN_RETENTION_DAYS), dry_run)
        snapshots = remove_unused(self.data_dir / RAW, days, dry_run)
        return {"removed": [*collected.removed, *snapshots], "bytes": collected.bytes + sum(snapshots.values())}

    @public
    def forget(
        self,
        users: str | int | Iterable[str | int],
        *,
        recipes: str | Iterable[str] = (),
        remove: bool = False,
        include_pinned: bool = False,
        include_latest: bool = False,
    ) -> dict[str, Any]:
        """Find all that still holds the data of some users, and with `remove` remove it, once no job is running.

        Args:
            users: One id or several, as the source has them.
            recipes: The recipes whose users these are, by name or file. By default, the ids count in every recipe.
            remove: Whether to remove. Without it, the result only says what would be.
            include_pinned: Whether pinned artifacts go too.
            include_latest: Whether the datasets and models in service go too, with their names.

        Returns:
            `removed`, `kept` and `not_reached`, which give a reason for each path or address; whether it was `done`;
            the `recipes` that have the users; the number of `users`; and which are `not_found`, counted from 1.
        """
        from flows.forgetting.artifacts import Selection
        from flows.forgetting.forget import forget_users
        from flows.forgetting.user_ids import UserIds

        self._require_store()
        ids = UserIds(users if isinstance(users, Iterable) and not isinstance(users, str) else [users])
        selection = Selection([recipes] if isinstance(recipes, str) else [*recipes], include_pinned, include_latest)
        return forget_users(self.data_dir, ids, selection, remove)

    @public
    def push(self, reference: StrPath, address: StrPath) -> str:
        """Copy a dataset, or a model or tuned vectors with theirs, to a folder or to S3, and return its new address.

        Args:
            reference: The artifact. If it is given by a name, that name moves in the shared place too.
            address: The shared place: a folder, or "s3://BUCKET/PREFIX".
        """
        from pipeline.store.remote import RemoteStore

        artifact = find_artifact(os.fspath(reference), self.data_dir, DATASET, MODEL, TUNED_VECTORS, check="quick")
        remote = RemoteStore(os.fspath(address))
        companions = (open_artifact(location.folder) for location in self._companions(artifact.manifest))
        hashes = FileHashes(self._root / HASHES, rereads=True)
        for part in [*filter(None, companions), artifact]:
            record_copy(part.path, "a pushed copy", remote.address_of(part))
            if not remote.push(part, hashes):
                log.info("%s/%s: already there", part.manifest["stage"], part.key)
        if (name := parse_name(os.fspath(reference))) and read_latest(self._root, name):
            remote.move_latest(name, artifact)
        return remote.address_of(artifact)

    @public
    def pull(self, reference: str, address: StrPath) -> Path:
        """Copy a pushed name or key into this store, a model with its dataset, and return its folder.

        Args:
            reference: A name that was pushed, or a whole key.
            address: The shared place, as in `push`.
        """
        from pipeline.store.remote import RemoteStore

        remote, name = RemoteStore(os.fspath(address)), parse_name(reference)
        if name and (pointer := remote.latest(name)):
            location = ArtifactLocation(self._root, pointer.stage, pointer.key)
        elif KEY_PREFIX.fullmatch(reference):
            stage = next((stage for stage in (MODEL, TRAIN, TUNED_VECTORS) if remote.has(stage, reference)), DATASET)
            name, location = None, ArtifactLocation(self._root, stage, reference)
        else:
            raise RecmillError(
                f"{remote.name} has no dataset or model called {reference}.\n"
                "Push it by that name, or give its whole key."
            )
        for companion in self._companions(remote.pull(location).manifest):
            if remote.has(companion.stage, companion.key):
                remote.pull(companion)
        if name:
            move_latest(name, location)
        return location.folder

    def _companions(self, manifest: Mapping[str, Any]) -> list[ArtifactLocation]:
        """Return what travels with a model: its dataset, and the stages that save the receiver from training it."""
        stages = manifest.get("stages", {})
        keys = {DATASET: manifest.get("dataset_key"), TRAIN: stages.get(TRAIN), EVALUATE: stages.get(EVALUATE)}
        return [
            ArtifactLocation(self._root, stage, key) for stage, key in keys.items() if KEY_PREFIX.fullmatch(str(key))
        ]

    def _require_store(self) -> None:
        # A mistyped data directory would otherwise pass as sound and tidy, night after night.
        if not self._root.is_dir():
            raise RecmillError(f"{self.data_dir} has no store.\nGive the --data-dir that recmill prepare used.")


def describe_artifact(manifest: Mapping[str, Any]) -> str:
    """Say in a few words what an artifact holds."""
    if manifest["stage"] == DATASET:
        return f"{manifest['recipe']['source']['name']}, {sum(manifest['splits'].values()):,} rows"
    if "metrics" in manifest:
        metric, value = next(iter(manifest["metrics"]["valid"].items()))
        is_sampled = manifest.get("notes", {}).get("held_out", "").startswith(SAMPLED_CANDIDATES)
        model = manifest.get("model") or manifest["settings"]["model"]
        return f"{model}, validation {metric} {value:.4f}{' over sampled candidates' if is_sampled else ''}"
    if "summary" in manifest:
        return str(manifest["summary"])
    if manifest["stage"] == PROBE:
        return f"the item vectors of dataset {manifest['dataset_key']}"
    counted = (RECOMMENDATIONS, VECTORS_FILE, PROFILE_TAGS.file)
    return ", ".join(f"{rows:,} rows" for file, rows in manifest["rows"].items() if file in counted)


def format_time(seconds: float) -> str:
    """Write a Unix time in UTC, to the minute."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}Z"
