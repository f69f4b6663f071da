"""The steps of `forget`."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from flows.forgetting.artifacts import OF_ANOTHER_RECIPE, Selection, find_artifacts, find_unfinished, recipe_names
from flows.forgetting.caches import find_damaged_files, find_parsed_partitions, find_vectors
from flows.forgetting.findings import Findings
from flows.forgetting.lineage import Folder, Lineage
from flows.forgetting.prefect_logs import find_prefect_messages
from flows.forgetting.sources import STILL_THERE, SourceSearch
from flows.forgetting.user_ids import UserIds
from flows.runtime.references import parse_name
from flows.runtime.request import STORE
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.copies import list_copies
from pipeline.store.latest import list_latest
from pipeline.store.locks import without_jobs


def forget_users(data_dir: Path, users: UserIds, selection: Selection, remove: bool) -> dict[str, Any]:
    """Find what holds the users, and with `remove` remove it. The result has no id in it."""
    root, findings = data_dir / STORE, Findings()
    # A job that is running may be reading what goes, or be about to publish more of it.
    with without_jobs(root) if remove else nullcontext():
        lineage = Lineage(root, users)
        names = recipe_names(root, lineage.folders)
        own = _folders_of(selection.recipes, names, root)
        selected = lineage.connected_to(own) if selection.recipes else set(lineage.holding)
        # Any other stage may have been built by an unrelated recipe whose users and items are numbered alike.
        with_rows = {folder for folder in selected if any(table.has_pairs for table in folder.tables.values())}

        # The artifacts go last, since after an interruption only they can show what else held the users.
        sources = SourceSearch(data_dir, users, findings)
        sources.search_recipes(own | with_rows, names.keys() - own - with_rows, selected)
        sources.search_raw_files(selected)
        find_parsed_partitions(root, lineage, selected, users, findings)
        find_vectors(root, lineage, selected, users, findings)
        find_unfinished(root, lineage, selected, findings)
        if selected:
            find_damaged_files(root, findings)
        find_artifacts(root, lineage, selected, selection, findings)
        find_prefect_messages(data_dir, users, findings)
        _find_copies(root, lineage, selected, findings)
        if remove:
            findings.remove_now()
    result = {
        "done": remove,
        "users": len(users.ids),
        "not_found": [number for number, one in enumerate(users.ids, 1) if one not in users.found],
        "recipes": sorted({name for folder in with_rows for name in names[folder]}),
        "removed": findings.removed,
        "kept": findings.kept,
        "not_reached": findings.not_reached,
    }
    for warning in _warnings(result, findings, selection):
        log.warning("%s", warning)
    return result


def _warnings(result: dict[str, Any], findings: Findings, selection: Selection) -> Iterator[str]:
    if numbers := result["not_found"]:
        which = "The id" if result["users"] == 1 else f"Id number {', '.join(map(str, numbers))} of those given"
        yield f"{which} is in no table here. Unless it was forgotten before, check how the source spells it."
    if len(result["recipes"]) > 1 and not selection.recipes:
        yield f"The id is in the recipes {', '.join(result['recipes'])}. If these have different users, give --recipe."
    if protected := sum(why != OF_ANOTHER_RECIPE for why in findings.kept.values()):
        yield (
            f"Their data stays in {protected:,} of the artifacts that are pinned or in service. Replace those and run "
            "forget again, or add --include-pinned and --include-latest."
        )
    if STILL_THERE in findings.not_reached.values():
        yield "A source still has them. Remove them there, or the next run brings them back."


def _folders_of(recipes: Collection[str], names: dict[Folder, set[str]], root: Path) -> set[Folder]:
    """Return the folders of these recipes, or all if there are none."""
    known = {name.recipe for name in list_latest(root)}.union(*names.values())
    wanted = set()
    for recipe in recipes:
        if not (name := parse_name(recipe)) or name.model or name.recipe not in known:
            raise RecmillError(
                f"The store has nothing of a recipe called {recipe}.\nIts recipes are: {', '.join(sorted(known))}."
            )
        wanted.add(name.recipe)
    return {folder for folder in names if not recipes or names[folder] & wanted}


def _find_copies(root: Path, lineage: Lineage, selected: Collection[Folder], findings: Findings) -> None:
    """Add what was pushed or written from an artifact that holds the users, or from one that is gone."""
    present = {folder.location.name for folder in lineage.folders}
    holding = {folder.location.name for folder in selected}
    for copy in list_copies(root):
        if Path(copy.place).is_absolute() and Path(copy.place).parent.is_dir() and not Path(copy.place).exists():
            continue
        if copy.artifact in holding:
            findings.not_reached[copy.place] = f"is {copy.what} of {copy.time} that was made with their data"
        elif copy.artifact not in present:
            findings.not_reached[copy.place] = f"is {copy.what} of {copy.time} that may hold them: its original is gone"
