"""An imitation of the Hugging Face Hub. tests/sources/test_hub.py holds it to the real client."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from urllib.parse import quote

from tests.support.server import Answer, Server

TOKEN = "hf_rightToken"
STRANGER = "hf_strangerToken"
"""Valid, but with no access to anything private or gated."""
SIGNATURE = "s1gned"

_API = re.compile(r"/api/(?:models/|(?=datasets/))((?:datasets/)?[^/]+/[^/]+)(?:/revision/(.+))?")
_TREE = re.compile(r"/api/models/([^/]+/[^/]+)/(?:refs|tree/(\w+))")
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
        if tree := _TREE.fullmatch(request.path):
            return self._for_llama_cpp(self.repos[tree[1]], tree[2])
        if not (route := api or file):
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
        siblings = [{"rfilename": path} for path in repo.commits[commit]]
        info = {"id": route[1], "sha": commit, "siblings": siblings}
        return Answer(200, {"Content-Type": "application/json"}, json.dumps(info).encode())

    def _for_llama_cpp(self, repo, commit):
        """It asks for the branches, and then for the tree of one commit."""
        if commit:
            info = [
                {"type": "file", "path": path, "oid": hashlib.sha1(data).hexdigest()}
                for path, data in sorted(repo.commits[commit].items())
            ]
        else:
            info = {"branches": [{"name": "main", "targetCommit": repo.refs["main"]}]}
        return Answer(200, {"Content-Type": "application/json"}, json.dumps(info).encode())

    def _file(self, request, commit, path, data):
        if data is None:
            answer = _error(404, "EntryNotFound")
        elif path.endswith((".gguf", ".safetensors")):
            self.storage.files[f"/{commit}/{path}"] = data
            link = f"{self.storage.url}/{commit}/{quote(path)}?Signature={SIGNATURE}"
            answer = Answer(302, {"Location": link})
        else:
            answer = self.file_answer(request, data)
        answer.headers["X-Repo-Commit"] = commit
        return answer


def _error(status, code):
    return Answer(status, {"X-Error-Code": code})
