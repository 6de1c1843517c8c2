import http.server
import io
import json
import threading
import zipfile

import pytest

from jaxmem.data import open_dataset
from jaxmem.errors import InputError
from tests.datasets import files


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for the public homes. `server.files` maps the ends of addresses to replies."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            home.requests.append(self.path)
            body = next((v for end, v in home.files.items() if self.path.endswith(end)), None)
            if body is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + home.withheld))
            self.end_headers()
            return self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as home:
        home.files, home.requests, home.withheld = {}, [], 0
        address = f"http://127.0.0.1:{home.server_port}"
        monkeypatch.setattr("jaxmem.data.datasets.homes.GITHUB", address)
        monkeypatch.setattr("jaxmem.data.datasets.homes.SQUAD", address)
        monkeypatch.setenv("HF_ENDPOINT", address)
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


def test_squad_fetches_only_the_file_of_its_split(server):
    server.files = {"train-v1.1.json": json.dumps(files.squad()).encode()}
    assert len(open_dataset("squad", split="train")) == 2
    assert server.requests == ["/train-v1.1.json"]


def test_every_set_is_fetched_once(server, tmp_path):
    files.write_fairytaleqa(tmp_path / "tales/FairytaleQAData-a24d")
    row = {"input": "Mary left.", "question": "Who?", "target": "Mary"}
    server.files = {
        "tasks_1-20_v1-2.zip": zipped(files.write_babi(tmp_path / "babi")),
        "3417.zip": zipped(tmp_path / "tales"),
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
        assert len(server.requests) == 8
    assert [path.name for path in (tmp_path / "data/fairytaleqa").iterdir()] == [
        "data-by-train-split"
    ]


@pytest.mark.parametrize(
    ("name", "replies", "withheld", "cause"),
    [
        ("locomo", {}, 0, "404"),
        ("locomo", {".json": b"[]"}, 5, "5 bytes to go"),
        ("babi", {".zip": b"text"}, 0, "not a zip file"),
        ("babi", {".zip": b"PK\x05\x06" + bytes(18)}, 0, "has no folder"),
    ],
)
def test_a_failure_says_what_to_put_where_and_leaves_nothing(
    server, tmp_path, name, replies, withheld, cause
):
    server.files, server.withheld = replies, withheld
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
