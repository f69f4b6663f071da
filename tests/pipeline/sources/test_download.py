"""Downloads resume, retry and verify what they receive."""

import dataclasses
import gzip
import hashlib
import socket
import socketserver
import struct
import threading
from datetime import datetime

import pytest
import trustme

import recmill
from pipeline.sources import catalog
from pipeline.sources.download.http import DownloadError, download
from tests import made_up
from tests.file_server import serve

pytestmark = pytest.mark.usefixtures("no_waiting")

BODY = b"PK" + bytes(range(96)) + b"KP"


@pytest.fixture
def fetch(host, tmp_path):
    host.files["/a.zip"] = BODY

    def fetch(*faults, path="/a.zip"):
        host.faults[:] = faults
        download(host.url + path, tmp_path / "a.zip")
        assert [file.name for file in tmp_path.iterdir()] == ["a.zip"]
        return (tmp_path / "a.zip").read_bytes()

    return fetch


def test_a_cut_download_resumes_where_it_stopped(fetch, host):
    assert fetch("cut") == BODY
    assert [asked for _, asked in host.requests] == [None, "bytes=50-"]


def test_a_failed_run_leaves_no_final_file_and_the_next_resumes(fetch, host, tmp_path):
    with pytest.raises(DownloadError, match="503"):
        fetch("cut", 503, 503)
    assert not (tmp_path / "a.zip").exists()
    assert fetch() == BODY
    assert host.requests[-1][1] == "bytes=50-"


@pytest.mark.parametrize(
    "faults", [(503, 429), ("cut", "cut"), ("cut", "ignore range"), ("cut", "wrong range"), ("cut", 416)]
)
def test_a_misbehaving_server_still_gives_the_right_bytes(fetch, faults):
    assert fetch(*faults) == BODY


def test_a_download_goes_on_for_as_long_as_it_advances(fetch, host):
    assert fetch(*["cut"] * 6) == BODY
    assert [asked for _, asked in host.requests] == [None, *(f"bytes={n}-" for n in (50, 75, 87, 93, 96, 98))]


def test_a_server_that_always_starts_again_is_given_up(fetch, host):
    host.sends_etag = False
    with pytest.raises(DownloadError):
        fetch(*["cut"] * 6)
    assert len(host.requests) == 3


@pytest.mark.parametrize(
    ("name", "content", "times_compressed"),
    [("a.csv", b"user,item\n1,2\n", 1), ("a.gz", gzip.compress(b"text"), 0), ("a.gz", gzip.compress(b"text"), 1)],
    ids=["a table", "a .gz file as it is", "a .gz file compressed again"],
)
def test_gzip_encoding_is_undone_even_after_a_resume(host, tmp_path, name, content, times_compressed):
    host.files["/a"] = gzip.compress(content) if times_compressed else content
    host.headers["Content-Encoding"], host.faults[:] = "gzip", ["cut"]
    download(f"{host.url}/a", tmp_path / name)
    assert ([file.read_bytes() for file in tmp_path.iterdir()], host.statuses) == ([content], [200, 206])


@pytest.mark.parametrize(("encoding", "problem"), [("gzip", "damaged"), ("br", "not asked for")])
def test_a_body_that_cannot_be_decoded_is_not_kept(host, tmp_path, encoding, problem):
    host.files["/a"], host.headers["Content-Encoding"] = gzip.compress(BODY)[:-4], encoding
    with pytest.raises(DownloadError, match=problem):
        download(f"{host.url}/a", tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


def test_a_file_that_changed_meanwhile_is_not_spliced(fetch, host):
    with pytest.raises(DownloadError):
        fetch("cut", 503, 503)
    host.files["/a.zip"] = BODY[::-1]
    assert fetch() == BODY[::-1]


def test_without_a_validator_nothing_is_resumed(fetch, host):
    host.sends_etag = False
    assert fetch("cut") == BODY
    assert [asked for _, asked in host.requests] == [None, None]


def test_redirects_are_followed(fetch):
    assert fetch(path="/moved/a.zip") == BODY


def test_not_found_is_not_retried(fetch, host):
    with pytest.raises(DownloadError, match="404"):
        fetch(path="/other.zip")
    assert len(host.requests) == 1


@pytest.mark.parametrize(("name", "kind"), [("a.gz", "gzip"), ("a.zip", "zip"), ("a.csv", "text")])
def test_a_login_page_is_not_kept_as_the_file(host, tmp_path, name, kind):
    host.files["/a.gz"] = b"<html>Please sign in</html>"
    with pytest.raises(DownloadError, match=kind):
        download(f"{host.url}/a.gz", tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Return a synthetic zip that replaces ML-20M, and pin its checksum."""
    content = made_up.write_zip(tmp_path / "made-up.zip", made_up.CSV).read_bytes()
    release = catalog.RELEASES["ml-20m"]
    remote = dataclasses.replace(release.remote, sha256=hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(catalog.RELEASES, "ml-20m", dataclasses.replace(release, remote=remote))
    return content


def prepare(tmp_path, host, **settings):
    settings = made_up.BARE | {"download.mirror": host.url} | settings
    return recmill.prepare("ml-20m-tags", settings=settings, data_dir=tmp_path / "data")


def test_a_run_downloads_what_it_needs_once(tmp_path, host, archive):
    imdb = made_up.write_imdb(tmp_path / "imdb", crew=[("tt0012345", "nm1")])
    host.files = {"/ml-20m.zip": archive} | {f"/imdb/{file.name}": file.read_bytes() for file in imdb.iterdir()}
    result = prepare(tmp_path, host, **{"imdb.enabled": True})
    assert made_up.manifest(result)["imdb"]["with_director"] == 1
    assert (tmp_path / "data/raw/ml-20m.zip").read_bytes() == archive
    assert not made_up.built(prepare(tmp_path, host, **{"imdb.enabled": True}))
    assert sorted(path for path, _ in host.requests) == sorted(host.files)


def test_the_google_news_vectors_are_downloaded_and_converted_once(tmp_path, host, archive, monkeypatch):
    vectors = gzip.compress(b"1 2\ncat " + struct.pack("<2f", 3, 4))
    remote = dataclasses.replace(catalog.GOOGLE_NEWS_VECTORS, sha256=hashlib.sha256(vectors).hexdigest())
    monkeypatch.setattr("pipeline.stages.raw_inputs.GOOGLE_NEWS_VECTORS", remote)
    host.files = {"/ml-20m.zip": archive, "/word2vec-google-news-300.gz": vectors}
    result = prepare(tmp_path, host, **{"word2vec.enabled": True})
    assert made_up.table(result, "embeddings/word2vec/tags").row(0) == ("cat", [3, 4], False)
    rebuilt = made_up.built(prepare(tmp_path, host, **{"word2vec.enabled": True, "filter.min_rated": 2}))
    assert rebuilt & {"word-vectors", "word2vec"} == {"word2vec"}
    assert sorted(path for path, _ in host.requests) == sorted(host.files)


def test_a_file_placed_by_hand_needs_no_request(tmp_path, host, archive):
    made_up.write_folder(tmp_path / "data/raw", {"ml-20m.zip": archive})
    assert made_up.table(prepare(tmp_path, host), "interactions").height == 4
    assert not host.requests


def test_a_wrong_file_placed_by_hand_is_refused_and_kept(tmp_path, host, archive):
    made_up.write_folder(tmp_path / "data/raw", {"ml-20m.zip": archive[:-1]})
    with pytest.raises(recmill.RecmillError, match=r"(?s)ml-20m\.zip is cut short.*--source"):
        prepare(tmp_path, host)
    assert (tmp_path / "data/raw/ml-20m.zip").read_bytes() == archive[:-1]


def test_a_wrong_checksum_keeps_nothing(tmp_path, host, archive):
    host.files["/ml-20m.zip"] = archive + b"x"
    with pytest.raises(recmill.RecmillError, match="not the pinned"):
        prepare(tmp_path, host)
    assert [entry.name for entry in (tmp_path / "data/raw").iterdir()] == [".locks"]


def test_a_failed_download_says_where_to_put_the_file(tmp_path, host):
    with pytest.raises(recmill.RecmillError, match=r"(?s)404.*grouplens\.org.*raw/ml-20m\.zip.*--source"):
        prepare(tmp_path, host)


def test_a_proxy_carries_the_request(tmp_path, host, archive):
    with serve() as proxy:
        proxy.files[f"{host.url}/ml-20m.zip"] = archive
        assert made_up.table(prepare(tmp_path, host, **{"download.proxy": proxy.url}), "interactions").height == 4
    assert not host.requests


def test_a_socks_proxy_carries_the_request(host, tmp_path):
    pytest.importorskip("socksio")

    class Socks5(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.read(3)
            self.wfile.write(b"\5\0")
            asked.append(self.rfile.read(10)[4:])
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(host.server_address) as server, server.makefile("rb") as answer:
                server.sendall(b"".join(iter(self.rfile.readline, b"\r\n")) + b"\r\n")
                self.wfile.write(answer.read())

    asked, host.files["/a.zip"] = [], BODY
    with socketserver.TCPServer(("127.0.0.1", 0), Socks5) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        download(f"{host.url}/a.zip", tmp_path / "a.zip", f"socks5://127.0.0.1:{proxy.server_address[1]}")
    assert asked == [bytes([127, 0, 0, 1]) + struct.pack(">H", host.server_port)]
    assert (tmp_path / "a.zip").read_bytes() == BODY


def test_a_kind_of_proxy_that_is_not_supported_is_a_short_message(tmp_path, host, monkeypatch):
    monkeypatch.setenv("all_proxy", host.url.replace("http", "socks4"))
    with pytest.raises(recmill.RecmillError, match=r"socks5://.*\nCorrect download\.proxy"):
        prepare(tmp_path, host)


@pytest.mark.parametrize(
    ("name", "dates", "cause"),
    [
        ("127.0.0.1", {"not_after": datetime(2020, 1, 1)}, "has expired"),
        ("127.0.0.1", {"not_before": datetime(2100, 1, 1), "not_after": datetime(2101, 1, 1)}, "is not valid yet"),
        ("example.org", {}, "is for another host"),
    ],
)
def test_a_certificate_that_no_bundle_can_mend_is_told_by_its_cause(tmp_path, name, dates, cause):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    with serve(authority.issue_cert(name, **dates)) as host, pytest.raises(recmill.RecmillError) as raised:
        prepare(tmp_path, host, **{"download.ca_bundle": tmp_path / "ours.pem"})
    problem, remedy = str(raised.value).split("\n")
    assert (cause in problem, "download.mirror" in remedy, "ca_bundle" in remedy) == (True, True, False)


def test_certificates_are_checked_against_the_ca_bundle(tmp_path, archive):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    (tmp_path / "empty.pem").write_text("not a certificate")
    with serve(authority.issue_cert("127.0.0.1")) as host:
        host.files["/ml-20m.zip"] = archive
        for settings in ({}, {"download.ca_bundle": tmp_path / "other.pem"}):
            with pytest.raises(recmill.RecmillError, match=r"is not trusted.*\n.*download\.ca_bundle"):
                prepare(tmp_path, host, **settings)
        for name in ("empty.pem", "absent.pem"):
            with pytest.raises(recmill.RecmillError, match=f"{name} cannot be used"):
                prepare(tmp_path, host, **{"download.ca_bundle": tmp_path / name})
        assert not host.requests
        result = prepare(tmp_path, host, **{"download.ca_bundle": tmp_path / "ours.pem"})
    assert made_up.table(result, "interactions").height == 4
