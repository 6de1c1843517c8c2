import gzip
import hashlib
import http.server
import io
import json
import threading
import types
import urllib.parse
import zipfile

import pytest
import requests

from jaxmem.data import open_dataset
from jaxmem.data.datasets import books, locomo
from jaxmem.data.datasets.catalog import DATASETS
from jaxmem.errors import InputError
from tests.datasets import files


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for the public homes. `server.files` maps the ends of addresses to replies."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            home.requests.append(self.path)
            body = next((v for end, v in home.files.items() if self.path.endswith(end)), None)
            if body is None or len(home.requests) <= home.failures:
                return self.send_error(404 if body is None else 503)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + home.withheld))
            self.send_header("Content-Type", home.content_type)
            self.end_headers()
            return self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as home:
        home.files, home.requests, home.withheld, home.failures = {}, [], 0, 0
        home.content_type = "text/plain"
        address, get = f"http://127.0.0.1:{home.server_port}", requests.get

        def get_here(url, **options):
            return get(address + urllib.parse.urlsplit(url).path, **options)

        monkeypatch.setattr("requests.get", get_here)
        monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("JAXMEM_DATA", str(tmp_path / "data"))
        monkeypatch.delenv("HF_HUB_OFFLINE")
        threading.Thread(target=home.serve_forever, args=(0.01,), daemon=True).start()
        yield home
        home.shutdown()


def zipped(folder):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def test_a_file_is_tried_again_and_kept_only_if_its_checksum_is_right(server, monkeypatch):
    content = json.dumps(files.locomo()).encode()
    server.files = {"locomo10.json": content}
    with pytest.raises(InputError, match=r"SHA256 .* does not match"):
        open_dataset("locomo")
    known = locomo._FILE._replace(sha256=hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(locomo, "_FILE", known)
    server.requests, server.failures = [], 2
    assert (len(open_dataset("locomo")), len(server.requests)) == (1, 3)


@pytest.mark.real
def test_the_checksums_are_those_of_the_published_files(real_data):
    published = {"books": books._BOOKS, "molweni": DATASETS["molweni"].downloads("train")}
    published |= {name: DATASETS[name].downloads() for name in ("friendsqa", "locomo", "qed")}
    for name, downloads in published.items():
        for _, target, sha256 in downloads:
            [path] = (real_data / name).glob(f"{target}*")
            content = path.read_bytes()
            content = gzip.decompress(content) if path.suffix == ".gz" else content
            assert hashlib.sha256(content).hexdigest() == sha256


def test_every_set_is_fetched_once(server, tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.core.hash_matches", lambda *_, **__: True)
    files.write_fairytaleqa(tmp_path / "tales/FairytaleQAData-a24d")
    row = {"input": "Mary left.", "question": "Who?", "target": "Mary"}
    server.files = {
        "tasks_1-20_v1-2.zip": zipped(files.write_babi(tmp_path / "babi")),
        "3417.zip": zipped(tmp_path / "tales"),
        "train-v1.1.json": json.dumps(files.squad()).encode(),
        "-0.txt": b"A book.",
        "data/qa2/4k.json": json.dumps([row]).encode(),
        "locomo10.json": json.dumps(files.locomo()).encode(),
        "longmemeval_s_cleaned.json": json.dumps(files.longmemeval()).encode(),
    }
    for _ in range(2):
        assert "A book." in files.text_of(open_dataset("babi", lengths=[50])[0])
        assert len(open_dataset("babilong", tasks=["qa2"], lengths=["4k"])) == 1
        assert len(open_dataset("fairytaleqa")) == len(open_dataset("locomo")) == 1
        assert len(open_dataset("longmemeval", variant="s")) == 3
        assert len(open_dataset("squad", split="train")) == 2
        assert len(server.requests) == 9
    assert [path.name for path in (tmp_path / "data/fairytaleqa").iterdir()] == [
        "data-by-train-split"
    ]


@pytest.mark.parametrize(
    ("name", "replies", "fault", "cause"),
    [
        ("locomo", {}, {}, "404"),
        ("longmemeval", {".json": b"[]"}, {"withheld": 5}, "5 more expected"),
        ("longmemeval", {".json": b"<p>"}, {"content_type": "text/html"}, "a web page"),
        ("babi", {".zip": b"text"}, {}, "not a zip file"),
        ("babi", {".zip": b"PK\x05\x06" + bytes(18)}, {}, "has no folder"),
    ],
)
def test_a_failure_says_what_to_put_where_and_leaves_nothing(
    server, tmp_path, name, replies, fault, cause
):
    vars(server).update(fault, files=replies)
    with pytest.raises(InputError, match=f"{cause}.*download http.* as .*/data/{name}/"):
        open_dataset(name)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_nothing_is_fetched_for_a_named_path_or_when_offline(server, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="download http"):
        open_dataset("locomo", tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        open_dataset("locomo")
    assert not server.requests
