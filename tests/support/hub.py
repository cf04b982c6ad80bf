"""An imitation of the Hugging Face Hub. test_hub.py checks it against the real client."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote

from tests.support.server import Answer, Server

TOKEN = "hf_rightToken"
STRANGER = "hf_strangerToken"
"""Valid, but with no access to anything private or gated."""
PAGE = 1000
"""Entries in a page of a tree. A repo's description is cut off at as many files."""
SIGNATURE = "s1gned"

_API = re.compile(r"/api/(?:models/|(?=datasets/))((?:datasets/)?[^/]+/[^/]+)(?:/revision/(.+))?")
_TREE = re.compile(
    r"/api/(?:models/|(?=datasets/))((?:datasets/)?[^/]+/[^/]+)/tree/(refs/pr/\d+|[^/]+)"
)
_REFS = re.compile(r"/api/models/([^/]+/[^/]+)/refs")
_FILE = re.compile(r"/((?:datasets/)?[^/]+/[^/]+)/resolve/(refs/pr/\d+|[^/]+)/(.+)")


@dataclass
class Repo:
    access: str = "public"
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def push(self, files, ref="main"):
        """`files` maps paths to bytes, or is a list of local files."""
        if not isinstance(files, dict):
            files = {path.name: path.read_bytes() for path in files}
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.refs[ref] = files, commit
        return commit


class Hub(Server):
    """Large files are redirected to `storage`, another server, with a signed link."""

    def __init__(self, storage):
        super().__init__()
        self.storage = storage
        self.repos = {}

    def create(self, name, files, access="public"):
        self.repos[name] = Repo(access)
        self.repos[name].push(files)
        return self.repos[name]

    def answer(self, request):
        api, file = _API.fullmatch(request.path), _FILE.fullmatch(request.path)
        tree = _TREE.fullmatch(request.path)
        if refs := _REFS.fullmatch(request.path):  # llama.cpp asks for these
            main = self.repos[refs[1]].refs["main"]
            return _json({"branches": [{"name": "main", "targetCommit": main}]})
        if not (route := api or file or tree):
            return Answer(404)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        repo = self.repos.get(route[1])
        if token not in ("", TOKEN, STRANGER):
            return Answer(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if not repo or (repo.access == "private" and token != TOKEN):
            anonymous = Answer(401, {"X-Error-Message": "Invalid username or password."})
            return _error(404, "RepoNotFound") if token else anonymous
        if file and repo.access == "gated" and token != TOKEN:
            return _error(403 if token else 401, "GatedRepo")
        commit = repo.refs.get(route[2] or "main", route[2])
        if commit not in repo.commits:
            return _error(404, "RevisionNotFound")
        if file:
            return self._file(request, commit, file[3], repo.commits[commit].get(file[3]))
        if tree:
            return self._tree(request, repo.commits[commit])
        siblings = [{"rfilename": path} for path in repo.commits[commit]]
        return _json({"id": route[1], "sha": commit, "siblings": siblings[:PAGE]})

    def _tree(self, request, files):
        folders = {path.rpartition("/")[0] for path in files} - {""}
        entries = [{"type": "directory", "path": path, "oid": "0" * 40} for path in sorted(folders)]
        entries += [
            {"type": "file", "path": path, "oid": _oid(path), "size": len(data)} | _lfs(path, data)
            for path, data in sorted(files.items())
        ]
        query = parse_qs(request.query.lower())
        if query.get("recursive") != ["true"]:
            entries = [entry for entry in entries if "/" not in entry["path"]]
        end = int(query.get("cursor", [0])[0]) + PAGE
        answer = _json(entries[end - PAGE : end])
        if end < len(entries):
            link = f"{self.url}{request.path}?recursive=true&cursor={end}"
            answer.headers["Link"] = f'<{link}>; rel="next"'
        return answer

    def _file(self, request, commit, path, data):
        if data is None:
            answer = _error(404, "EntryNotFound")
        elif path.endswith((".gguf", ".safetensors")):
            self.storage.files[f"/{commit}/{path}"] = data
            link = f"{self.storage.url}/{commit}/{quote(path)}?Signature={SIGNATURE}"
            if asked := request.headers.get("range"):
                link += f"&SignedRange={quote(asked)}"
            answer = Answer(302, {"Location": link})
        else:
            answer = self.file_answer(request, data)
        answer.headers["X-Repo-Commit"] = commit
        return answer


def _oid(path):
    return hashlib.sha1(path.encode()).hexdigest()


def _lfs(path, data):
    if not path.endswith((".gguf", ".safetensors")):
        return {}
    return {"lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}}


def _json(value):
    return Answer(200, {"Content-Type": "application/json"}, json.dumps(value).encode())


def _error(status, code):
    return Answer(status, {"X-Error-Code": code})
