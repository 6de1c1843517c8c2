import pytest

from jaxmem.backbone.model import Backbone, Completion


@pytest.fixture
def prefilled(monkeypatch):
    """Makes every backbone reply with its user's turn. Lists how many tokens each prefill read."""
    lengths = []

    def prefill(self, ids, prefix=None):
        lengths.append(len(ids))
        return (prefix or []) + ids

    def generate(self, prompts, max_tokens, prefix):
        texts = (self.tokenizer.decode((prefix or []) + ids) for ids in prompts)
        turns = (text.partition("user\n")[2].partition("<|im_end|>")[0] for text in texts)
        return [Completion(turn, 1, False) for turn in turns]

    monkeypatch.setattr(Backbone, "prefill", prefill)
    monkeypatch.setattr(Backbone, "generate", generate)
    return lengths
