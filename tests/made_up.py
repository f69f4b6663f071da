"""Made-up raw files, and short ways to run on them and look at the result."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import polars as pl

import recmill
from flows.runtime.table_argument import source_on_disk
from pipeline.config.recipe_file import load_recipe
from pipeline.sources.snapshots.snapshot import refresh_snapshots
from pipeline.stages.plan import dataset_stages
from pipeline.store.store import Store

CSV = {
    "ratings.csv": "userId,movieId,rating,timestamp\n1,1,4.0,100\n1,2,2.5,101\n2,2,5.0,102\n10,3,3.5,103\n",
    "movies.csv": (
        'movieId,title,genres\n1,"Café, The (1999)",Drama|Comedy\n2,Second (2001),(no genres listed)\n3,Third,War\n'
    ),
    "tags.csv": 'userId,movieId,tag,timestamp\n1,1,cat,100\n2,2,"so ""bad"", good",101\n',
    "links.csv": "movieId,imdbId,tmdbId\n1,0012345,1\n2,12345678,\n",
}
DAT = {
    "ratings.dat": "1::1::4::100\n1::2::2::101\n2::2::5::102\n",
    "movies.dat": "1::Café: Two (1999)::Drama\n2::Second (2001)::Comedy|War\n",
    "users.dat": "1::F::1::10::02139\n2::M::56::20::55117-1234\n",
    "tags.dat": "1::1::cat::100\n",
}
IMDB_HEADERS = {
    "title.basics": "tconst titleType primaryTitle originalTitle startYear",
    "title.crew": "tconst directors",
    "title.principals": "tconst ordering nconst category",
    "name.basics": "nconst primaryName",
}
# Every rating is kept and trains, and nothing else is done.
BARE = {
    **dict.fromkeys(["imdb.enabled", "labels.enabled", "word2vec.enabled", "bert.enabled"], False),
    **dict.fromkeys(["filter.min_positives", "filter.min_rated", "filter.min_tagged", "split.valid", "split.test"], 0),
}


def write_folder(folder, files, encoding="utf-8"):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.DataFrame):
            content.write_parquet(folder / name)
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return folder


def write_zip(path, files, inside="release/"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(inside + name, content)
    return path


def tar_gz(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def write_imdb(folder, basics=(), crew=(), principals=(), names=()):
    files = {}
    for (name, header), rows in zip(IMDB_HEADERS.items(), (basics, crew, principals, names), strict=True):
        text = "".join("\t".join(map(str, row)) + "\n" for row in [header.split(), *rows])
        files[f"{name}.tsv.gz"] = gzip.compress(text.encode())
    return write_folder(folder, files)


def shop_csv(users=30, extra=()):
    """Made-up ratings of one's own, enough to train on."""
    rows = [(user, item, 1 + (user + 2 * item) % 5) for user in range(users) for item in range(10)]
    return csv_text("user_id,item_id,rating", [*rows, *extra])


def csv_text(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def ratings_csv(rows):
    return csv_text("userId,movieId,rating,timestamp", [(*row, 100) for row in rows])


def tags_csv(rows):
    return csv_text("userId,movieId,tag,timestamp", [(*row, 100) for row in rows])


def prepare(tmp_path, files, settings=None, recipe="ml-20m-tags", encoding="utf-8"):
    source = write_folder(tmp_path / "source", files, encoding)
    return recmill.prepare(recipe, source=source, settings=BARE | (settings or {}), data_dir=tmp_path / "data")


def prepare_own(tmp_path, files, settings=None, encoding="utf-8"):
    """The recipe custom, with its defaults. A value of `files` may be a data frame, for Parquet."""
    source = write_folder(tmp_path / "source", files, encoding)
    return recmill.prepare("custom", source=source, settings=settings, data_dir=tmp_path / "data")


def read_own(tmp_path, files, settings=None, encoding="utf-8"):
    """What the read stage alone makes of them, which is quicker: its tables by name, and its manifest."""
    return read_source(tmp_path, write_folder(tmp_path / "source", files, encoding), settings)


def read_source(tmp_path, source, settings=None):
    """Like `read_own`, for anything that `source=` takes."""
    store = Store(tmp_path / "store")
    with source_on_disk(source, settings, tmp_path / "data") as (path, settings):
        recipe = load_recipe("custom", {"source.path": path, **(settings or {})})
        stage = dataset_stages(recipe, tmp_path / "data/raw")[0]
        refresh_snapshots(stage.inputs.values(), store.hashes)
        artifact = store.ensure(stage, {}).artifact
    return raw_tables(artifact.path), artifact.manifest


def raw_tables(folder):
    """Those of a read stage, by name. The interactions have ids in place of their indexes."""
    tables = {path.stem: pl.read_parquet(path) for path in folder.glob("*.parquet")}
    rows = tables["raw_interactions"]
    ids = [tables[f"raw_{side}_index"][f"{side}_id"].gather(rows[f"{side}_idx"]) for side in ("user", "item")]
    return tables | {"raw_interactions": rows.select(*ids, pl.exclude("user_idx", "item_idx"))}


def table(result, name):
    return pl.read_parquet(result.path / f"{name}.parquet", glob=False)


def attributes(result, side, index):
    rows = table(result, f"{side}_attributes").filter(**{f"{side}_idx": index})
    return sorted(rows.select("field", "value").rows())


def manifest(result):
    return json.loads((result.path / "manifest.json").read_text())


def stage_folder(result, stage):
    return result.path.parents[1] / stage / manifest(result)["stages"][stage]


def stage_table(result, stage, name):
    return pl.read_parquet(stage_folder(result, stage) / f"{name}.parquet")


def built(result):
    return {stage.name for stage in result.stages if stage.status == "built"}


def file_hashes(result):
    return {name: file["sha256"] for name, file in manifest(result)["files"].items()}


def assert_same_tables(one, other):
    """Byte for byte, except that a transformer's vectors may differ by rounding."""
    assert file_hashes(one).keys() == file_hashes(other).keys()
    for name, digest in file_hashes(one).items():
        if "/bert/" in name or "/text/" in name:
            first, second = (table(result, name.removesuffix(".parquet")) for result in (one, other))
            assert first.drop("vector").equals(second.drop("vector")), name
            np.testing.assert_allclose(first["vector"].to_numpy(), second["vector"].to_numpy(), atol=1e-5)
        else:
            assert file_hashes(other)[name] == digest, name


def with_ids(result):
    """The interactions, with the source's ids beside the indexes."""
    rows = table(result, "interactions")
    return rows.join(table(result, "users"), on="user_idx").join(table(result, "items"), on="item_idx").sort("row_id")


def flip_a_byte(file):
    with file.open("r+b") as stream:
        byte = stream.read(20)[-1]
        stream.seek(19)
        stream.write(bytes([byte ^ 1]))
