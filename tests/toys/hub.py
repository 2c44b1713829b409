"""A model hub on this machine, for huggingface_hub's own client to talk to."""

import hashlib
import json
import re
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub

TOKEN = "toy-token"
_FILE = re.compile(r"/(\w+/\w+)/resolve/([^/]+)/(.+)")
_LISTING = re.compile(r"/api/models/(\w+/\w+)/revision/([^/]+)()")


def commit_of(branch):
    return hashlib.sha1(branch.encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    """`toy/open` and `toy/gated` both have `branches`, each of which is a folder."""

    def __init__(self, branches):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.branches, self.fetched, self.reachable = branches, set(), True
        self.url = f"http://127.0.0.1:{self.server_port}"

    def stand_in(self, monkeypatch, cache):
        """Have this process's client talk to it, and not to the real hub."""
        constants = huggingface_hub.constants
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        download = partial(huggingface_hub.hf_hub_download, endpoint=self.url, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        api = huggingface_hub.HfApi(self.url, token=False)
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.server.reachable:
            return  # which drops the connection
        status, headers, body = self._answer(unquote(urlsplit(self.path).path))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def _answer(self, path):
        found = _FILE.fullmatch(path) or _LISTING.fullmatch(path)
        if not found or found[1] not in ("toy/open", "toy/gated"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        repository, revision, name = found.groups()
        branch = next((b for b in self.server.branches if revision in (b, commit_of(b))), None)
        if not branch:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = {file.name: file for file in self.server.branches[branch].iterdir()}
        if not name:
            listing = {"id": repository, "siblings": [{"rfilename": file} for file in files]}
            return 200, {}, json.dumps(listing).encode()
        if repository == "toy/gated" and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        self.server.fetched.add(name)
        body = files[name].read_bytes()
        etag = hashlib.sha1(body).hexdigest()
        return 200, {"X-Repo-Commit": commit_of(branch), "ETag": f'"{etag}"'}, body
