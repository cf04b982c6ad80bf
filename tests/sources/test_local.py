from ggufscope.model.model import Model
from ggufscope.sources.resolve import open_folder
from tests.support.builder import llama, minimal


def test_a_relative_name_outlasts_a_change_of_folder(tmp_path, monkeypatch):
    paths = llama().write_shards(tmp_path / "here", [6, 6])
    minimal().write(tmp_path / "there" / paths[1].name)
    monkeypatch.chdir(tmp_path / "here")
    model, folder = Model.open(paths[0].name), open_folder(".")
    monkeypatch.chdir(tmp_path / "there")
    for source in (model.shards[1].source, folder.open(paths[1].name)):
        assert source.name == paths[1].name
        assert source.read_up_to(0, 2**20) == paths[1].read_bytes()
