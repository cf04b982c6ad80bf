import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ggufscope.render.escape import shell_command


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@settings(max_examples=20)
@given(st.lists(st.text(" \t\n'\"\\$`&|;*~#(){}aé-"), min_size=1, max_size=4))
def test_a_posix_shell_gives_the_words_back(words):
    line = shell_command(["printf", "%s\\0", *words], "posix")
    assert subprocess.check_output(["sh", "-c", line]).decode().split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\models\m-Q4_K_M.gguf", r"C:\models\m-Q4_K_M.gguf"),
        ("--n-cpu-moe", "--n-cpu-moe"),
        (r"C:\My Models\it's (1).gguf", r'''"C:\My Models\it's (1).gguf"'''),
        ("a&b,c;@d", '"a&b,c;@d"'),
        ("-x.gguf", '"-x.gguf"'),
        (r"^blk\.(0|3)\.weight$=q8_0", r'"^blk\.(0|3)\.weight$=q8_0"'),
        ("", '""'),
        ("My Models\\", '"My Models\\\\"'),
        ('a" & b', '"a"" & b"'),
        ("$(b)`$c", '"`$(b)```$c"'),
        ("a\nb", r'"a\nb"'),
    ],
)
def test_windows(word, quoted):
    assert shell_command([word], "windows") == quoted
