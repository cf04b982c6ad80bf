import json
from contextlib import closing
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import HfApi, constants, errors, get_session, hf_hub_url
from huggingface_hub.utils import hf_raise_for_status

from ggufscope.errors import MissingSourceError
from ggufscope.model.discovery import find_models
from ggufscope.sources.hub_names import HubName, parse_hub_name
from ggufscope.sources.resolve import open_folder, open_source
from tests.support.builder import File, llama
from tests.support.hub import PAGE, SIGNATURE, STRANGER, TOKEN
from tests.support.places import cache_snapshot
from tests.support.running import cli, process
from tests.support.server import Answer

FILES = [
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "m-IQ4_XS.gguf",
    "m.f16.gguf",
    "m-BF16.gguf",
    "mmproj-F16.gguf",
    "big/m-UD-Q2_K_XL.gguf",
    "a b#c.gguf",
]


def named(text):
    return File({"general.name": text}).header()


def name_in(source):
    result = cli("get", source, "general.name")
    assert result.code == 0, result
    return result.out.strip()


@pytest.fixture
def repo(hub):
    repo = hub.create("o/r", {name: named(name) for name in FILES} | {"README.md": b"# m"})
    repo.push({"m-Q4_K_M.gguf": named("old")}, "v1")
    repo.push({"m-Q4_K_M.gguf": named("proposed")}, "refs/pr/7")
    hub.create("datasets/o/r", {"d.gguf": named("dataset")})
    return repo


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("hf://o/r/m-Q4_K.gguf", "m-Q4_K.gguf"),
        ("hf://o/r/a b#c.gguf", "a b#c.gguf"),
        ("hf://o/r:Q4_K", "m-Q4_K.gguf"),
        ("hf://o/r:q4_k_m", "m-Q4_K_M.gguf"),
        ("hf://o/r:F16", "m.f16.gguf"),
        ("hf://o/r:Q2_K_XL", "big/m-UD-Q2_K_XL.gguf"),
        ("hf://o/r/big", "big/m-UD-Q2_K_XL.gguf"),
        ("hf://o/r@v1", "old"),
        ("hf://o/r@v1/m-Q4_K_M.gguf", "old"),
        ("hf://o/r/m-Q4_K_M.gguf@v1", "old"),
        ("hf://o/r@v1:Q4_K_M", "old"),
        ("hf://o/r:Q4_K_M@v1", "old"),
        ("hf://o/r@refs/pr/7/m-Q4_K_M.gguf", "proposed"),
        ("hf://o/r@refs/pr/7:Q4_K_M", "proposed"),
        ("hf://datasets/o/r", "dataset"),
        ("hf.co/o/r:Q4_K", "m-Q4_K.gguf"),
        ("hf.co/o/r/m-Q4_K.gguf", "m-Q4_K.gguf"),
        ("huggingface.co/o/r/blob/v1/m-Q4_K_M.gguf", "old"),
        ("https://hf.co/o/r:Q4_K", "m-Q4_K.gguf"),
        ("{hub}/o/r/blob/main/a%20b%23c.gguf", "a b#c.gguf"),
        ("{hub}/o/r/resolve/v1/m-Q4_K_M.gguf?download=true", "old"),
        ("{hub}/o/r/blob/refs%2Fpr%2F7/m-Q4_K_M.gguf", "proposed"),
        ("{hub}/o/r/tree/v1", "old"),
        # With HF_ENDPOINT set, a link to the Hub is read from that mirror.
        ("https://huggingface.co/o/r/blob/main/big/m-UD-Q2_K_XL.gguf", "big/m-UD-Q2_K_XL.gguf"),
    ],
)
def test_each_form_of_name_finds_its_file(hub, repo, source, expected):
    assert name_in(source.format(hub=hub.url)) == expected


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("hf://o/r:Q5_0", ["no model is labelled Q5_0", "m-IQ4_XS.gguf"]),
        ("hf://o/r/none.gguf", ["no such file", "ggufscope ls"]),
        ("hf://o/r/none", ["no such file", "ggufscope ls hf://o/r"]),
        ("hf://o/r/README.md", ["not a GGUF file"]),
        ("hf://o/r@v9", ["no such revision"]),
        ("hf://o", ["Write hf://owner/repo"]),
        ("hf://", ["Write hf://owner/repo"]),
        ("hf://o/r/../../x/y.gguf", ["Write hf://owner/repo"]),
    ],
)
def test_a_name_that_means_no_one_file_says_what_to_write(repo, source, words):
    line = cli("dump", source).refusal
    assert all(word in line for word in words), line


@pytest.mark.parametrize(
    ("access", "token", "words", "theirs"),
    [
        ("gated", None, "is gated. Ask for access at {hub}/o/r, then log in", "GatedRepoError"),
        ("gated", STRANGER, "the account that your token is for", "GatedRepoError"),
        ("private", None, "if it is private, log in", "RepositoryNotFoundError"),
        ("private", STRANGER, "use a token that may read it", "RepositoryNotFoundError"),
        (None, TOKEN, "does not exist", "RepositoryNotFoundError"),
        ("public", "hf_revoked", "rejected your token", "HfHubHTTPError"),
    ],
)
def test_each_refusal_gets_its_remedy(hub, model, monkeypatch, access, token, words, theirs):
    if access:
        hub.create("o/r", [model], access)
    monkeypatch.setenv("HF_TOKEN", token or "")
    for source in ("hf://o/r", "hf://o/r/model.gguf"):
        line = cli("dump", source).refusal
        assert words.format(hub=hub.url) in line
        assert "hf_" not in line
    # The real client reads the imitation's answer the same way.
    headers = {"authorization": f"Bearer {token}"} if token else {}
    response = get_session().get(f"{hub.url}/o/r/resolve/main/m", headers=headers)
    url = response.request.url  # text in the client's older versions
    response.request.url = type(url)(str(url).replace("http:", "https:"))  # all that it expects
    with pytest.raises(errors.HfHubHTTPError) as raised:
        hf_raise_for_status(response)
    assert type(raised.value).__name__ == theirs


def test_the_real_client_asks_for_the_same_addresses(hub, repo):
    name_in("hf://o/r@refs/pr/7")
    fetched = hub.requests[-1]
    info = HfApi(hub.url).model_info("o/r", revision="refs/pr/7")
    assert hf_hub_url("o/r", info.siblings[0].rfilename, revision=info.sha).endswith(fetched.path)


@pytest.mark.parametrize(
    "name",
    [
        "hf://o/r",
        "hf://models/o/r/",
        "hf://o/r/a@b/c d.gguf",
        "hf://spaces/o/r@a%2Fb/x",
        "hf://datasets/o/r@refs/convert/parquet/x/y",
        "hf://o/r@refs/pr/12",
        "https://hf.co/o/r/",
        "https://huggingface.co/o/r/tree",
        "https://huggingface.co/datasets/o/r/raw/refs/pr/3/a%20b/c.gguf?download=true",
        "https://huggingface.co/o/r/blob/a%2Fb/50%25.gguf",
        "https://huggingface.co/o",
        "https://huggingface.co/datasets/o",
        "https://huggingface.co/o/r/discussions/3",
    ],
)
def test_names_are_read_as_the_real_client_reads_them(name):
    if not hasattr(huggingface_hub, "parse_hf_uri"):
        pytest.skip("this version of huggingface_hub has no parser")
    try:
        uri = huggingface_hub.parse_hf_uri(name)
        expected = HubName(uri.type, uri.id, uri.revision, uri.path_in_repo, None)
    except ValueError:
        expected = None
    assert parse_hub_name(name) == expected


def test_the_token_goes_to_the_hub_alone_and_is_never_shown(hub, server, model):
    hub.create("o/r", [model], "private")
    result = process("dump", "hf://o/r", "--json", "--verbose", env={"HF_TOKEN": TOKEN})
    assert result.json["filename"] == "hf://o/r/model.gguf"
    assert {r.headers["authorization"] for r in hub.requests} == {f"Bearer {TOKEN}"}
    assert [r.headers.get("authorization") for r in server.requests] == [None]
    assert not any(secret in result.out + result.err for secret in (TOKEN, SIGNATURE))


def test_the_token_does_not_go_to_a_plain_url(hub, server, model, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert cli("dump", server.add(model)).code == 0
    assert "authorization" not in server.requests[0].headers


def test_a_stored_token_is_used_unless_that_is_turned_off(hub, monkeypatch):
    hub.create("o/r", {"m.gguf": named("mine")}, "private")
    Path(constants.HF_TOKEN_PATH).parent.mkdir()
    Path(constants.HF_TOKEN_PATH).write_text(TOKEN)
    assert name_in("hf://o/r") == "mine"
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    assert "private" in cli("dump", "hf://o/r").refusal


def test_a_token_that_cannot_be_read_gets_one_line(repo):
    Path(constants.HF_TOKEN_PATH).mkdir(parents=True)
    assert "token cannot be read" in cli("dump", "hf://o/r").refusal


def test_a_malformed_token_is_not_quoted(repo, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_sécret")
    assert "cret" not in cli("dump", "hf://o/r").refusal


@pytest.mark.parametrize("status", [403, 500])
def test_a_failing_storage_server_does_not_reveal_the_signed_link(server, repo, status):
    server.always = lambda answer: Answer(status, body=SIGNATURE.encode())
    line = cli("dump", "hf://o/r:Q4_K").refusal
    assert str(status) in line
    assert SIGNATURE not in line


def test_a_listing_is_retried_and_checked(hub, repo):
    hub.faults = [lambda answer: Answer(503)]
    assert name_in("hf://o/r@v1") == "old"
    hub.faults = [lambda answer: Answer(200, body=b"<html>Sign in")]
    assert "not a list of files" in cli("dump", "hf://o/r").refusal


def test_a_listing_goes_on_past_a_thousand_files(hub):
    names = [f"sub/m{n:04}.gguf" for n in range(2 * PAGE + 50)]
    hub.create("o/r", dict.fromkeys(names, named("any")) | {"z-Q8_0.gguf": named("last")})
    assert list(find_models("hf://o/r")) == [f"hf://o/r/{n}" for n in [*names, "z-Q8_0.gguf"]]
    assert name_in("hf://o/r:Q8_0") == "last"


def test_a_page_that_fails_gives_no_short_listing(hub):
    hub.create("o/r", {f"m{n}.gguf": b"" for n in range(PAGE + 1)})
    hub.always = lambda answer: Answer(403) if "cursor" in hub.requests[-1].query else answer
    assert "403" in cli("ls", "hf://o/r").refusal


def test_a_listing_has_a_limit(repo, monkeypatch):
    monkeypatch.setattr("ggufscope.sources.hub.MAX_ENTRIES", 5)
    assert "lists over 5 files" in cli("dump", "hf://o/r").refusal


def test_a_listing_that_never_arrives_has_a_deadline(hub, repo, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.3)
    hub.always = lambda answer: Answer(200, endless_headers=True, pause=0.02)
    assert "took over 0.9 s" in cli("dump", "hf://o/r").refusal


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_rate_limit_on_a_listing_keeps_to_the_longest_wait(hub, repo, monkeypatch, allowed):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
    hub.faults = [lambda answer: answer] * allowed
    hub.always = lambda answer: Answer(429, {"RateLimit": '"api";r=0;t=3550'})
    result = cli("ls", "hf://o/r")
    assert (result.code, "GGUFSCOPE_MAX_WAIT" in result.err) == (2, True)


def test_the_token_does_not_follow_a_redirected_listing(hub, server, repo, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.always = lambda answer: Answer(302, {"Location": f"{server.url}/elsewhere"})
    assert cli("ls", "hf://o/r").code == 2
    assert [r.headers.get("authorization") for r in server.requests] == [None]


def test_a_name_that_the_client_rejects_gets_one_line(hub):
    assert "not a valid name" in cli("dump", "hf://o/a--b").refusal


@pytest.mark.parametrize("name", ["o/r", "o/renamed"])
def test_one_signed_link_serves_every_range(hub, server, name):
    hub.create("o/r", {"m.gguf": bytes(range(256)) * 8192})
    if name == "o/renamed":
        hub.faults = [lambda answer: Answer(307, {"Location": "/o/r/resolve/main/m.gguf"})]
    with closing(open_source(f"hf://{name}/m.gguf")) as source:
        assert [source.read_at(2**20 + n, 1)[0] for n in range(5)] == list(range(5))
    assert len(hub.requests) == 1 + (name == "o/renamed")
    assert not any("range" in request.headers for request in hub.requests)
    assert (len(hub.connections), len(server.connections)) == (1, 1)


def test_a_mirror_that_does_not_redirect_sends_only_the_ranges(hub):
    hub.create("o/r", {"weights": bytes(2**23)})
    with closing(open_folder("hf://o/r")) as folder:
        assert folder.open("weights").read_at(2**22, 8) == bytes(8)
    assert sum(r.sent for r in hub.requests if "/resolve/" in r.path) == 2**20 + 8


@pytest.mark.parametrize("source", ["hf://o/r:Q8_0", "hf://o/r/m-Q8_0-00002-of-00003.gguf"])
def test_shards_come_from_one_commit_though_a_push_comes_between(hub, tmp_path, source):
    paths = llama().write_shards(tmp_path, [4, 4, 4], "m-Q8_0")
    repo = hub.create("o/r", paths)
    hub.faults = [lambda answer: (repo.push({}), answer)[1]]
    remote, local = (cli("dump", name, "--json").json for name in (source, paths[0]))
    assert remote | {"filename": None} == local | {"filename": None}


def test_a_repo_is_a_folder_whose_files_are_resolved_once(hub):
    weights = bytes(range(256)) * 8192
    hub.create("o/r", {"config.json": b"{}", "model.safetensors": weights, "onnx/x": b"x"})
    with closing(open_folder("hf://o/r")) as folder:
        assert folder.filenames() == ["config.json", "model.safetensors"]
        assert folder.open("config.json").read_up_to(0, 100) == b"{}"
        source = folder.open("model.safetensors")
        assert [source.read_at(2**20 + n, 1) for n in (1, 2)] == [b"\1", b"\2"]
        assert [r.path.endswith("/model.safetensors") for r in hub.requests].count(True) == 1
        with pytest.raises(MissingSourceError):
            folder.open("none.json")


@pytest.mark.parametrize("name", ["hf://o/r:Q4_K", "hf://o/r/m-Q4_K.gguf", "hf://o/r/README.md"])
def test_one_file_is_not_a_folder(repo, name):
    assert open_folder(name) is None
    assert list(find_models(name)) == [name]


def test_offline_mode_reads_the_cache_and_asks_nobody(hub, repo, monkeypatch):
    files = {"sub/m-Q4_K.gguf": named("cached")}
    cache_snapshot(Path(constants.HF_HUB_CACHE), "o/r", "a" * 40, files)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert name_in("hf://o/r:Q4_K") == name_in("hf://o/r/sub/m-Q4_K.gguf") == "cached"
    for source in ("hf://o/r/m.f16.gguf", "hf://o/other", "hf://o/r@v1"):
        assert "Unset HF_HUB_OFFLINE" in cli("dump", source).refusal
    assert hub.requests == []


def test_a_folder_named_like_the_site_is_local(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    File({"general.name": "local"}).write(tmp_path / "hf.co/o/r/m-Q4_K.gguf")
    assert name_in("hf.co/o/r/m-Q4_K.gguf") == "local"


class TestHubThatIsDown:
    @pytest.fixture(autouse=True, params=[Answer(503), Answer(200, drop_after=-1)])
    def _down(self, hub, request):
        files = {"m-Q4_K.gguf": named("cached"), "config.json": b"{}"}
        cache_snapshot(Path(constants.HF_HUB_CACHE), "o/r", "a" * 40, files)
        hub.always = lambda answer: request.param

    @pytest.mark.parametrize("name", ["hf://o/r", "hf://o/r:Q4_K", "hf://o/r/m-Q4_K.gguf"])
    def test_gives_way_to_the_cache_and_says_so(self, name):
        result = cli("get", name, "general.name")
        assert (result.code, result.out) == (0, "cached")
        assert "cache's copy of commit aaaaaaa" in result.err

    def test_gives_a_cached_checkpoint(self):
        assert "config.json" in open_folder("hf://o/r").filenames()

    @pytest.mark.parametrize("name", ["hf://o/other", "hf://o/r:Q8_0", "hf://o/r/m-Q8_0.gguf"])
    def test_is_the_cause_given_for_what_the_cache_lacks(self, name):
        assert "gave up after 4 tries" in cli("dump", name).refusal

    def test_lets_no_repo_pass_on_the_part_that_is_cached(self):
        result = cli("check", "hf://o/r")
        assert result.code == 2
        assert "HF_HUB_OFFLINE=1" in result.err

    @pytest.mark.parametrize("names", [["hf://o/r/m-Q4_K.gguf"], ["hf://o/r:Q4_K"] * 2])
    @pytest.mark.parametrize("command", ["check", "diff"])
    def test_gives_no_verdict_on_the_cached_copy(self, model, command, names):
        result = cli(command, *[*names, model][:2])
        assert result.code == 2
        assert "HF_HUB_OFFLINE=1" in result.err

    def test_is_not_one_that_refuses(self, hub):
        hub.always = None
        assert "does not exist" in cli("dump", "hf://o/r/m-Q4_K.gguf").refusal


class TestRealHub:
    pytestmark = pytest.mark.hub

    def test_a_checkpoint_is_read_by_ranges(self):
        with closing(open_folder("hf://google-t5/t5-small")) as folder:
            assert "config.json" in folder.filenames()
            config = json.loads(folder.open("config.json").read_up_to(0, 2**20))
            weights = folder.open("model.safetensors")
            assert (config["d_model"], weights.size) == (512, 242_043_056)
            assert len(weights.read_at(weights.size - 100, 100)) == 100

    def test_a_link_from_the_browser_leads_to_the_file(self):
        link = "https://huggingface.co/google-t5/t5-small/blob/main/model.safetensors"
        assert "it is a safetensors file" in cli("dump", link).refusal
