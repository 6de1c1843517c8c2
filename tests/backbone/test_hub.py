"""Downloads, from a stand-in for the hub on loopback."""

import dataclasses
import hashlib
import http.server
import json
import threading
import urllib.parse
from pathlib import Path

import huggingface_hub
import pytest

from jaxmem import InputError, Memory
from jaxmem.backbone import load_backbone

NAME, COMMIT = "someone/tiny", "c0ffee" + "0" * 34
OLD, GONE = "1" * 40, "2" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urllib.parse.urlsplit(self.path).path
        hub.requests.append(path)
        if hub.status is None:
            hub.closing.wait()
            return
        commit = OLD if OLD in path else COMMIT
        body = self.body(path, commit)
        self.send_response(404 if GONE in path else hub.status)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def body(self, path, commit):
        if "/resolve/" in path:
            return (self.server.folder / path.rpartition("/")[2]).read_bytes()
        if "/tree/" not in path:
            return json.dumps({"id": NAME, "sha": self.server.announced or commit}).encode()
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        return json.dumps(listing).encode()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.status, server.requests = folder, 200, []
    server.announced = None
    server.closing = threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


def test_a_model_is_fetched_once(hub, backbone):
    (hub.folder / "pytorch_model.bin").write_bytes(b"never needed")
    fetched = load_backbone(NAME)
    assert (fetched.name, fetched.revision, fetched.end_ids) == (NAME, COMMIT, backbone.end_ids)
    assert fetched.tokenizer.chat("Hi") == backbone.tokenizer.chat("Hi")
    assert not (fetched.folder / "pytorch_model.bin").exists()
    hub.requests.clear()
    assert load_backbone(NAME).revision == COMMIT
    assert hub.requests == []


def test_a_mirror_may_announce_a_commit_that_it_does_not_serve(hub):
    hub.announced = GONE
    assert load_backbone(NAME).revision == COMMIT


def test_an_interrupted_download_is_completed(hub):
    weights = load_backbone(NAME).folder / "model.safetensors"
    weights.resolve().unlink()
    weights.unlink(missing_ok=True)
    load_backbone(NAME)
    assert weights.read_bytes() == (hub.folder / weights.name).read_bytes()


def test_settings_that_another_library_left_out_are_fetched(hub, caplog):
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, name)
    hub.status = 503
    assert not (load_backbone(NAME).folder / "generation_config.json").exists()
    assert "may lack some settings" in caplog.text
    hub.status = 200
    assert (load_backbone(NAME).folder / "generation_config.json").exists()
    hub.requests.clear()
    load_backbone(NAME)
    assert hub.requests == []


def test_another_librarys_copy_of_a_commit_that_is_no_longer_served_is_not_used(hub):
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        path = Path(huggingface_hub.hf_hub_download(NAME, name))
    path.parent.rename(path.parent.with_name(GONE))
    (path.parents[2] / "refs/main").write_text(GONE)
    fetched = load_backbone(NAME)
    assert fetched.revision == COMMIT and (fetched.folder / "generation_config.json").exists()


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub):
    (hub.folder / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(InputError, match=f"{NAME}: unsupported architecture 'gpt2'"):
        load_backbone(NAME)
    assert not any(path.endswith(".safetensors") for path in hub.requests)


def assert_short_error(cause, name=NAME):
    with pytest.raises(InputError, match=f"{name}.*{cause}") as caught:
        load_backbone(name)
    assert len(str(caught.value)) < 200
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("status", [401, 403, 404, 503])
def test_a_refusal(hub, status):
    hub.status = status
    assert_short_error(f"the hub answered {status}")


def test_a_silent_hub(hub, monkeypatch):
    hub.status = None
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    assert_short_error("cannot be reached.*Timeout")


def test_a_hub_that_is_down(hub):
    hub.shutdown()
    hub.server_close()
    assert_short_error("cannot be reached")


def test_offline_mode(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_short_error("HF_HUB_OFFLINE is set")


@pytest.mark.parametrize("name", ["", "./absent", "a/b/c", "my model"])
def test_what_cannot_be_a_name_never_reaches_the_hub(hub, name):
    assert_short_error("neither a folder nor", name)
    assert hub.requests == []


@pytest.mark.parametrize(("recorded", "fetched"), [(OLD, OLD), (COMMIT, COMMIT), (GONE, COMMIT)])
def test_a_memory_asks_for_the_revision_it_recorded(hub, tiny_memory, tmp_path, recorded, fetched):
    memory = Memory.load(tiny_memory)
    on_hub = dataclasses.replace(memory.backbone, name=NAME, revision=recorded)
    dataclasses.replace(memory, backbone=on_hub).save(tmp_path)
    assert Memory.load(tmp_path).backbone.revision == fetched
    hub.requests.clear()
    if recorded != GONE:
        assert Memory.load(tmp_path).backbone.revision == fetched
    if fetched == COMMIT:
        assert load_backbone(NAME).revision == COMMIT
    assert hub.requests == []
