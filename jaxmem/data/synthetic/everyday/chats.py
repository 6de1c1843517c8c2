"""Scenes in which it matters who is speaking."""

import re

from jaxmem.data.synthetic.everyday import grammar
from jaxmem.data.synthetic.everyday.grammar import YOU, I, NounPhrase
from jaxmem.data.synthetic.everyday.sampler import SceneSampler
from jaxmem.data.synthetic.everyday.scene import Passage, Scene, Sentence, joined, marked
from jaxmem.data.synthetic.everyday.topics import Topic

_NAMES = "<given>; <given>; <given>; <first>; <given> <surname>"
_HANDLES = "<given:lower>; <given:lower>[_<letter:lower>|<1-99>|.<surname:lower>]; <label:lower>"
_DATES = "<1-28> <month> <2019-2026>; <1-28> <month> <2019-2026>; <month> <1-28>, <2019-2026>"
_PREPOSITION = re.compile(r"\b(in|at|on) \{v\}$")


class _Chat:
    """Two speakers' turns. Each exchange is opened by `a` and may be answered by `b`."""

    def __init__(self, t: SceneSampler, scene: Scene, dated: bool) -> None:
        self.t, self.scene = t, scene
        names = _HANDLES if t.chance(0.2) else _NAMES
        self.a, self.b = (grammar.named(t.unique(names, strictly=True)) for _ in range(2))
        self.date = t.unique(_DATES) if dated else ""
        self.lines: list[Passage] = []

    def turn(self, speaker: NounPhrase, sentence: Sentence, padded: bool = True) -> Sentence:
        t, said = self.t, [sentence]
        if padded:
            before = [t.sentence(t.say("small_talk")) for _ in range(t.pick((0, 0, 1, 1, 2)))]
            said = [*before, sentence, *[t.sentence(t.say("small_talk"))][: t.pick((0, 0, 1))]]
        prefix = f"({self.date}) " if self.date else ""
        self.lines.append([f"{prefix}{speaker.text}: ", *joined(said, " ")])
        return sentence

    def topic(self, changing: bool = False) -> Topic:
        """Both speakers' topics are kept under one name, so that neither repeats the other's."""
        both = grammar.named(" ".join(sorted((self.a.text, self.b.text))))
        return self.t.topics("person", both, changing=changing, own=True)[0]

    def ask(
        self, topic: Topic, who: NounPhrase, other: NounPhrase, sources: list[Sentence]
    ) -> None:
        self.scene.ask(self.t.question(topic, who), sources, "speakers")
        if self.t.chance(0.35):
            self.scene.ask_absent(self.t.question(topic, other), sources, "speakers")


def _about_oneself(chat: _Chat) -> None:
    t, topic = chat.t, chat.topic()
    said = [chat.turn(chat.a, t.statement(topic, I))]
    if t.chance(0.4):
        chat.ask(topic, chat.a, chat.b, said)
        return
    if t.chance(0.3):
        relative = t.fill("[sister|brother|mother|dad|son|friend|neighbour|cousin]")
        said.append(chat.turn(chat.b, t.statement(topic, grammar.named(f"my {relative}"))))
        other = grammar.named(f"{chat.b.possessive} {relative}")
        chat.ask(topic, other, chat.b, said)
    else:
        said.append(chat.turn(chat.b, t.statement(topic, I)))
        if t.chance(0.6):
            chat.scene.ask(t.question(topic, chat.b), said, "speakers")
    chat.scene.ask(t.question(topic, chat.a), said[::-1], "speakers")


def _about_the_other(chat: _Chat) -> None:
    t, topic = chat.t, chat.topic()
    opening = chat.turn(chat.a, t.sentence(t.say("small_talk")), padded=False)
    clause = grammar.affirmed(*t.parts(topic, YOU, marked(t.value(topic))))
    said = chat.turn(chat.b, t.sentence(t.say("addressed", x=clause)), padded=False)
    chat.ask(topic, chat.a, chat.b, [opening, said])


def _answered(chat: _Chat) -> None:
    t, topic = chat.t, chat.topic()
    question, value = t.wh(topic, YOU), marked(t.value(topic))
    preposition = _PREPOSITION.search(t.fill(topic.verbs[0])) if topic.verbs else None
    if preposition and question.startswith(("where", "when")) and t.chance(0.6):
        value = f"{preposition[1]} {value}"
    asked = chat.turn(chat.a, t.sentence(f"{question}?"), padded=False)
    reply = chat.turn(chat.b, t.sentence(t.say("reply", v=value)), padded=False)
    chat.ask(topic, chat.b, chat.a, [asked, reply])


def _confirmed(chat: _Chat) -> None:
    t, topic = chat.t, chat.topic()
    value = t.value(topic)
    asked = t.sentence(f"{grammar.inverted(*t.parts(topic, YOU, marked(value)))}?")
    frame, answer = t.pick((("agreed", "yes"), ("refused", "no")))
    said = [chat.turn(chat.a, asked, False), chat.turn(chat.b, t.sentence(t.say(frame)), False)]
    if t.chance(0.6):
        chat.scene.ask(t.whether(topic, chat.b, value), said, "yes_no", answer=answer)
    elif answer == "yes":
        chat.scene.ask(t.question(topic, chat.b), said[::-1], "speakers")
    else:
        chat.scene.ask_absent(t.question(topic, chat.b), said, "speakers")


def _corrected(chat: _Chat) -> None:
    t = chat.t
    if t.chance(0.4):
        topic, spoken, asked, corrector = chat.topic(changing=True), I, chat.a, chat.a
    else:
        kind = t.pick(("event", "event", "project", "server", "issue", "flight", "account"))
        spoken = asked = t.subject(kind)
        topic, corrector = t.topics(kind, asked, changing=True)[0], t.pick((chat.a, chat.b))
    old, new = t.value(topic), t.value(topic)
    first = chat.turn(chat.a, t.statement(topic, spoken, old))
    if corrector == chat.a:
        chat.turn(chat.b, t.sentence(t.say("small_talk")), padded=False)
    last = chat.turn(corrector, t.update(topic, spoken, old, new), padded=False)
    chat.scene.ask(t.question(topic, asked), [first, last], "update", "updated")


def _attributed(chat: _Chat) -> None:
    t = chat.t
    content, said, asked = t.pick(
        (
            ("task", "promise", "volunteer"),
            ("opinion", "opine", "who_said"),
            ("matter", "enquiry", "who_asked"),
        )
    )
    for speaker in (chat.a, chat.b)[: t.pick((1, 2))]:
        x = t.phrase(content)
        sentence = chat.turn(speaker, t.sentence(t.say(said, x=x, b=x)))
        question = t.styled(t.say(asked, x=x, b=x))
        chat.scene.ask(question, [sentence], "who_spoke", answer=speaker.text)


def _happened(chat: _Chat) -> None:
    t = chat.t
    deed = t.phrase("deed")
    time = t.say("past_time") if t.chance(0.35 if chat.date else 0.8) else ""
    clause = f"{grammar.affirmed(I, deed)} {marked(time) if time else ''}".strip()
    said = [chat.turn(chat.a, t.sentence(t.say("news", x=clause)))]
    is_swapped = t.chance(0.2)
    who = chat.b if is_swapped else chat.a
    frame = "what_date" if not time and t.chance(0.2) else "when"
    x, b = grammar.affirmed(who, deed), grammar.infinitive(deed)
    question = t.styled(t.say(frame, s=who.text, b=b, x=x))
    if is_swapped or not (time or chat.date):
        chat.scene.ask_absent(question, said, "when")
    else:
        chat.scene.ask(question, said, "when", answer="" if time else chat.date)
    if t.chance(0.25):
        question = t.styled(grammar.affirmed(grammar.named("who"), deed))
        chat.scene.ask(question, said, "who_spoke", answer=chat.a.text)


_EXCHANGES = (
    *(_about_oneself, _about_oneself, _about_oneself, _about_the_other, _answered, _answered),
    *(_confirmed, _corrected, _attributed, _happened),
)


def conversation(t: SceneSampler, scene: Scene) -> None:
    chat = _Chat(t, scene, dated=t.chance(0.35))
    if t.chance(0.3):
        chat.turn(chat.b, t.sentence(t.say("greeting")), padded=False)
    for _ in range(t.pick((1, 2, 2, 3))):
        (_happened if chat.date and t.chance(0.4) else t.pick(_EXCHANGES))(chat)
        if t.chance(0.5):
            chat.a, chat.b = chat.b, chat.a
    scene.write(*(chat.lines if t.chance(0.3) else [joined(chat.lines, "\n")]))


def with_assistant(t: SceneSampler, scene: Scene) -> None:
    """The user is the stream's one "I", and asks in the first person."""
    user, assistant = t.pick((("user", "assistant"), ("user", "assistant"), ("User", "Assistant")))
    prefix = f"({t.unique(_DATES)}) " if t.chance(0.25) else ""
    subject = I if t.chance(0.7) else t.subject("relative")
    lines: list[Passage] = []
    for topic in t.topics("person", subject, t.pick((1, 2)), own=True):
        said = t.statement(topic, subject)
        opening = [t.sentence(t.say("small_talk"))] if t.chance(0.4) else []
        lines.append([f"{prefix}{user}: ", *joined([*opening, said], " ")])
        lines.append([f"{prefix}{assistant}: ", t.sentence(t.say("assistant"))])
        scene.ask(t.question(topic, subject), [said], "user")
    scene.write(joined(lines, "\n"))
