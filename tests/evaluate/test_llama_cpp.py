"""The served client against a real llama.cpp server, and that against our own backbone."""

import shutil

import pytest

from jaxmem import load_backbone
from jaxmem.backbone import ServedModel
from jaxmem.evaluate import FullContext, Reply

pytestmark = [pytest.mark.peers, pytest.mark.real]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FACTS = ("Ada Roth lives in Oslo.", "Bo Lind owns a parrot.", "The gate code is 2468.")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server on the path")
    from benchmarks.peers.llama_cpp import serving, write_gguf

    path = write_gguf(SMOL, tmp_path_factory.mktemp("gguf") / "smol.gguf")
    with serving(path, 512, threads=1) as endpoint, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield ServedModel(endpoint, "smol")
    path.unlink()


def test_its_replies_are_those_of_our_backbone(served):
    questions = ["Where does Ada Roth live?", "What does Bo Lind own?", "What is the gate code?"]
    ours, theirs = (
        [(x.text, x.prompt_tokens) for x in FullContext(model).answer([FACTS] * 3, questions, 6)]
        for model in (load_backbone(SMOL), served)
    )
    assert theirs == ours


def test_a_long_prompt_is_out_of_range_and_a_cut_reply_is_marked(served):
    long, cut = FullContext(served).answer([FACTS * 100, FACTS], ["Where does Ada live?"] * 2, 2)
    assert long == Reply("", out_of_range=True)
    assert (cut.truncated, cut.tokens) == (True, 2)


def test_prompts_that_fit_only_one_at_a_time_are_all_answered(served):
    questions = [f"Where does Ada Roth live? ({number})" for number in range(4)]
    replies = FullContext(served).answer([FACTS * 12] * 4, questions, 4)
    assert all(reply.text and 256 < reply.prompt_tokens < 512 for reply in replies)


def test_a_reply_that_the_window_ends_is_out_of_range(served):
    context, story = FACTS * 17 + FACTS[:2], "Write a long story about a dragon."
    [start] = FullContext(served).answer([context], [story], 2)
    assert start.text and start.prompt_tokens > 500
    assert FullContext(served).answer([context], [story], 200) == [Reply("", out_of_range=True)]


def test_a_streamed_reply_is_the_whole_one(served):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    pieces = list(served.reply(messages, 16))
    assert len(pieces) > 1 and "Paris" in "".join(pieces)
    assert "".join(pieces) == served.complete(messages, 16).text
