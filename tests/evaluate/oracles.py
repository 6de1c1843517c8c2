"""Readers whose behaviour is known exactly, so that their scores can be worked out by hand."""

from jaxmem.data import Chunk, Fact, Stream
from jaxmem.evaluate import Reader


def numbered_stream(facts, tail=0, name="s"):
    """One fact a chunk, then filler."""
    chunks = [
        Chunk(f"Box {name}{i} holds w{i}.", (Fact(f"What is in box {name}{i}?", f"w{i}"),))
        for i in range(facts)
    ]
    return Stream(name, chunks + [Chunk(f"Filler {name}{i}.") for i in range(tail)])


class Perfect(Reader):
    """Is told beforehand which facts each text carries. Its state is the texts it has read."""

    def __init__(self, streams):
        self.facts = {}
        for stream in streams:
            for chunk in stream.chunks:
                self.facts[chunk.text] = self.facts.get(chunk.text, ()) + chunk.facts
        self.writes, self.batches = [], []

    def empty(self):
        return ()

    def write(self, state, chunks):
        self.writes.append(len(chunks))
        return (*state, *chunks)

    def recall(self, state):
        return state

    def answer(self, states, questions, max_tokens):
        self.batches.append(len(questions))
        return [self.look_up(*pair) for pair in zip(states, questions, strict=True)]

    def look_up(self, state, question):
        facts = (fact for text in reversed(self.recall(state)) for fact in self.facts[text])
        return next((fact.answer for fact in facts if fact.question == question), "no idea")

    def recite(self, states, requests, max_tokens):
        return ["\n".join(self.recall(state)) for state in states]


class LastChunks(Perfect):
    def __init__(self, streams, count):
        super().__init__(streams)
        self.count = count

    def recall(self, state):
        return state[-self.count :]

    def describe(self):
        return {"count": self.count}


class SkipsEveryThird(Perfect):
    def recall(self, state):
        return [text for i, text in enumerate(state) if i % 3 != 2]


class KeepsFirstValue(Perfect):
    def recall(self, state):
        return state[::-1]


class RecitesHalf(Perfect):
    def recite(self, states, requests, max_tokens):
        return ["\n".join(state[::2]) for state in states]
