"""D4RL by name, against a server on this machine that misbehaves as told."""

import concurrent.futures
import hashlib
import http.server
import os
import socket
import threading
import time
import types
from pathlib import Path

import numpy as np
import pooch.core
import pytest

import jaxrl_offline as jo
from jaxrl_offline.io import download

NAME, FILE = "d4rl:hopper-medium-v2", "hopper_medium-v2.hdf5"


@pytest.fixture
def server(fields, tmp_path, monkeypatch):
    """Answers with each of `faults` in turn, and then properly."""
    jo.save_dataset(jo.load_dataset(fields), tmp_path / "served.hdf5")
    state = types.SimpleNamespace(faults=[], requests=[], body=(tmp_path / "served.hdf5").read_bytes())
    finished = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            fault = state.faults.pop(0) if state.faults else None
            body = b"<html>Sign in</html>" if fault == "page" else state.body
            self.send_response(503 if fault == "refuse" else 200)
            if fault != "cut unannounced":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if fault == "slow":
                time.sleep(0.3)
            self.wfile.write(body[: len(body) // 2] if fault in ("cut", "cut unannounced", "stall") else body)
            if fault == "stall":
                finished.wait()

        def log_message(self, *args):
            pass

    monkeypatch.setattr(pooch.core, "time", types.SimpleNamespace(sleep=lambda seconds: None))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}/d4rl"
        monkeypatch.setenv("JAXRL_OFFLINE_D4RL_MIRROR", state.url)
        yield state
        finished.set()
        httpd.shutdown()


def cached():
    return [x for x in Path(os.environ["JAXRL_OFFLINE_CACHE"]).rglob("*") if x.is_file() and x.suffix != ".lock"]


def test_a_name_downloads_once_and_implies_its_environment(server, cli, monkeypatch):
    monkeypatch.delenv("JAXRL_OFFLINE_D4RL_MIRROR")
    for _ in range(2):
        summary = cli.json("data", "inspect", NAME, "--mirror", server.url + "/")
        assert (summary["transitions"], summary["env"]) == (200, "d4rl:hopper")
    assert server.requests == [f"/d4rl/{FILE}"]
    assert [path.read_bytes() for path in cached()] == [server.body]


def test_a_download_shows_its_progress(server, capsys):
    jo.load_dataset(NAME)
    size = len(server.body) // 1024
    assert capsys.readouterr().err == f"{FILE}: {size}/{size} KiB\n"


@pytest.mark.parametrize("fault", ["refuse", "stall", "cut", "cut unannounced", "page"])
def test_a_failing_transfer_is_retried_and_never_kept(server, monkeypatch, fault):
    monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.5 if fault == "stall" else 30)
    server.faults = [fault] * 5
    with pytest.raises(jo.InputError, match=f"Cannot download {server.url}/{FILE}") as error:
        jo.load_dataset(NAME)
    assert "\n" not in str(error.value) and cached() == [] and len(server.requests) == 4
    assert len(jo.load_dataset(NAME)) == 200
    assert [path.name for path in cached()] == [FILE]


def test_a_closed_port_gets_one_line(server, cli):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        message = cli.error("data", "inspect", NAME, "--mirror", f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert "Try --mirror" in message.splitlines()[-1]


def test_jobs_that_ask_at_once_share_one_download(server):
    server.faults = ["slow"]
    with concurrent.futures.ThreadPoolExecutor(4) as jobs:
        assert [len(data) for data in jobs.map(jo.load_dataset, [NAME] * 4)] == [200] * 4
    assert len(server.requests) == 1


def test_d4rls_own_folder_is_used_unless_its_file_is_cut(server):
    own = Path(os.environ["D4RL_DATASET_DIR"], FILE)
    own.parent.mkdir()
    own.write_bytes(server.body)
    assert len(jo.load_dataset(NAME)) == 200 and server.requests == []
    own.write_bytes(server.body[:1000])
    assert len(jo.load_dataset(NAME)) == 200 and len(server.requests) == 1
    assert own.read_bytes() == server.body[:1000]


def test_a_family_with_no_simulator_trains_and_says_it_cannot_be_scored(server, cli, tmp_path):
    output = cli("train", "bc", "--data", "d4rl:kitchen-mixed-v0", "--steps", 2, "--hidden", 4, "--out", tmp_path / "a")
    assert "cannot be scored" in output.err
    assert jo.load_policy(tmp_path / "a")([0, 0, 0]).shape == (1,)


def test_a_misspelt_name_is_corrected_without_a_request(server):
    with pytest.raises(jo.InputError, match="hopper-medium-v2"):
        jo.load_dataset("d4rl:hoper-medium-v2")
    assert server.requests == []


def test_ogbenchs_tasks_share_one_download(server, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    positions = np.float32([[0, 0], [20, 20], [20, 0]])
    np.savez(tmp_path / "log.npz", observations=positions, actions=0 * positions, terminals=[0, 0, 1], qpos=positions)
    server.body = (tmp_path / "log.npz").read_bytes()
    names = [f"ogbench:pointmaze-medium-navigate-singletask-task{task}-v0" for task in (1, 2)]
    at_its_goal, elsewhere = (jo.load_dataset(name, mirror=server.url) for name in names)
    assert (at_its_goal.transitions.reward.tolist(), elsewhere.transitions.reward.tolist()) == ([-1, 0], [-1, -1])
    assert (at_its_goal.env, server.requests) == (names[0], ["/d4rl/pointmaze-medium-navigate-v0.npz"])


def test_a_file_from_d4rls_host_must_have_its_published_checksum(server, monkeypatch):
    monkeypatch.delenv("JAXRL_OFFLINE_D4RL_MIRROR")
    monkeypatch.setattr(download, "_HOST", server.url)
    with pytest.raises(jo.InputError, match="SHA256"):
        jo.load_dataset(NAME)
    assert cached() == []
    monkeypatch.setattr(download, "_checksums", lambda: {FILE: hashlib.sha256(server.body).hexdigest()})
    assert len(jo.load_dataset(NAME)) == 200
