"""Text to token ids and back. What a user types never becomes a control token."""

import datetime
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from jaxmem.backbone.hub import read_object
from jaxmem.errors import InputError

Message = Mapping[str, str]
"""A `role` and its `content`."""

# Llama 3.2's template would put today's date in the prompt. This is the one that it falls back on.
_TODAY = datetime.datetime(2024, 7, 26)
_NOW = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


class Tokenizer:
    """A model's `tokenizer.json` and chat template."""

    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        if not path.is_file():
            raise InputError(f"{folder} has no tokenizer.json")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(f"{path} is not a valid tokenizer: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        # Qwen leaves some control tokens, such as <tool_call>, unmarked.
        self._controls = {
            token.content: token_id
            for token_id, token in self._tokenizer.get_added_tokens_decoder().items()
            if token.special or re.fullmatch("<.+>", token.content)
        }
        self._tokenizer.add_special_tokens(list(self._controls))
        self._tokenizer.encode_special_tokens = True  # That is, encode them as plain text.
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        initials = {re.escape(control[0]) for control in self._controls}
        self._control_initial = re.compile("|".join(initials) or "(?!)")

        settings = read_object(folder / "tokenizer_config.json", optional=True)
        template = _chat_template(folder, settings)
        self._template = template and _NOW.sub(lambda now: repr(_TODAY.strftime(now[2])), template)
        self._named_tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name in ("bos_token", "eos_token", "pad_token", "unk_token")
            if (token := settings.get(name))
        }
        self.size: int = self._tokenizer.get_vocab_size()

    @property
    def end_ids(self) -> tuple[int, ...]:
        """Its own end token, if it names one. A chat model's config may name only another."""
        name = self._named_tokens.get("eos_token")
        return (self._controls[name],) if name in self._controls else ()

    @property
    def vocabulary(self) -> dict[str, int]:
        return self._tokenizer.get_vocab()

    def encode(self, text: str) -> list[int]:
        """The ids of `text` alone, with no start or end token."""
        return self._tokenizer.encode(_checked(text), add_special_tokens=False).ids

    def encode_with_offsets(
        self, texts: Iterable[str]
    ) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """For each text, its ids and the span of characters that each one covers."""
        batch = [_checked(text) for text in texts]
        encodings = self._tokenizer.encode_batch(batch, add_special_tokens=False)
        return [(encoding.ids, encoding.offsets) for encoding in encodings]

    def count(self, text: str) -> int:
        return len(self.encode(text))

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode([int(i) for i in ids], skip_special_tokens=False)

    def plain(self, text: str) -> list[int]:
        """A prompt to be continued as it stands, after a start token if the model has one."""
        return self._tokenizer.encode(_checked(text)).ids

    def chat(self, user_text: str, system: str | None = None) -> list[int]:
        """A prompt that ends where the assistant's turn begins; `plain` if there is no template."""
        if self._template is None:
            return self.plain(user_text if system is None else f"{system}\n\n{user_text}")
        turns = (("system", system), ("user", user_text))
        return self.conversation(
            [{"role": role, "content": text} for role, text in turns if text is not None]
        )

    def conversation(self, messages: Sequence[Message]) -> list[int]:
        """`chat` for any number of messages. Without a template, they are set out as a script."""
        if self._template is None:
            lines = (f"{each['role'].capitalize()}: {each['content']}\n\n" for each in messages)
            return self.plain(f"{''.join(lines)}Assistant:")
        # A marker breaks up control tokens in the messages until the template's own are split off.
        marker = secrets.token_hex(16)
        broken_up = [
            {key: self._broken_up(each[key], marker) for key in ("role", "content")}
            for each in messages
        ]
        ids = []
        for i, piece in enumerate(self._control_pattern.split(self._render(broken_up))):
            ids += [self._controls[piece]] if i % 2 else self.encode(piece.replace(marker, ""))
        return ids

    def _broken_up(self, text: str, marker: str) -> str:
        # After every possible start, since the next message might complete a token.
        return self._control_initial.sub(lambda match: match[0] + marker, text)

    def _render(self, messages: Sequence[dict[str, str]]) -> str:
        import jinja2
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            rendered, _ = render_jinja_template(
                [messages],
                chat_template=self._template,
                add_generation_prompt=True,
                enable_thinking=False,  # Qwen3 would spend a short allowance on it.
                **self._named_tokens,
            )
        except jinja2.TemplateError as error:
            raise InputError(f"the model's chat template failed: {error}") from error
        return rendered[0]


def _chat_template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text(encoding="utf-8-sig")
    template = settings.get("chat_template")
    if isinstance(template, list):
        return next((each["template"] for each in template if each["name"] == "default"), None)
    return template or None


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode at character {error.start}") from error
    return text
