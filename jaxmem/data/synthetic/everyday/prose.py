"""Scenes in plain sentences. Each has twins, so that its wording does not give the answer away."""

from collections.abc import Sequence

from jaxmem.data.synthetic.everyday import grammar
from jaxmem.data.synthetic.everyday.grammar import NounPhrase
from jaxmem.data.synthetic.everyday.phrases import table
from jaxmem.data.synthetic.everyday.sampler import MODIFIERS, THINGS, ExhaustedError, SceneSampler
from jaxmem.data.synthetic.everyday.scene import Scene, Sentence, joined, marked
from jaxmem.data.synthetic.everyday.topics import own_topics

_CONTRASTS = ("north south east", "red blue green", "first second third", "old new spare")


def _spread(t: SceneSampler, scene: Scene, sentences: Sequence[Sentence]) -> None:
    """Writes sentences as one chunk, or each on its own somewhere in the stream."""
    if t.chance(0.35):
        scene.write(joined(sentences, " "))
    else:
        for sentence in sentences:
            scene.write([sentence])


def exact(t: SceneSampler, scene: Scene) -> None:
    kind = t.pick((*MODIFIERS, *MODIFIERS, "server", "order", "person", "person", "file", "thing"))
    subject = t.subject(kind)
    *stated, last = t.topics(kind, subject, t.pick((1, 2, 2, 3)))
    is_absent = bool(stated) and t.chance(0.55)
    said = []
    for topic in stated if is_absent else [*stated, last]:
        said.append(t.statement(topic, subject))
        scene.ask(t.question(topic, subject), said[-1:], "exact")
    if is_absent:
        scene.ask_absent(t.question(last, subject), said, "unstated_relation")
    _spread(t, scene, said)


def _similar_numbers(t: SceneSampler) -> list[str]:
    number = t.fill("[<10-99>|<100-999>|<1000-9999>|<1000-9999>|<10000-99999>]")
    near = {number[:-2] + number[-1] + number[-2], number + t.fill("<0-9>")}
    for place in (-1, -1, -2, 0):
        digits = list(number)
        digits[place] = t.fill("<1-9>")
        near.add("".join(digits))
    return [number, *t.shuffled(sorted(near - {number}))]


def _lookalikes(t: SceneSampler, kind: str) -> list[NounPhrase]:
    pattern = t.unique(table("names")["twins"][kind])
    variations = {
        "{n}": lambda: _similar_numbers(t),
        "{l}": lambda: t.shuffled("ABCDEF"),
        "{w}": lambda: t.pick(_CONTRASTS).split(),
        "{f}": lambda: [t.unique("<given>", strictly=True) for _ in range(3)],
        "{z}": lambda: [t.unique("<surname>", strictly=True) for _ in range(3)],
    }
    slot = next(slot for slot in variations if slot in pattern)
    names = [pattern.replace(slot, part) for part in variations[slot]()[:3]]
    if len(names) < 3 or not t.claim(*names):
        raise ExhaustedError
    return [grammar.named(name) for name in t.shuffled(names)]


def twins(t: SceneSampler, scene: Scene) -> None:
    kind = t.pick((*table("names")["twins"], "person", "person", "order", "room"))
    subjects = _lookalikes(t, kind)
    (topic,) = t.topics(kind, subjects[0])
    written = subjects[: t.pick((1, 2, 2, 2, 3))]
    said = [t.statement(topic, subject) for subject in written]
    _spread(t, scene, said)
    for subject, own in zip(written, said, strict=True):
        if t.chance(0.7):
            others = [other for other in said if other is not own]
            scene.ask(t.question(topic, subject), [*others, own], "twins")
    if len(written) < 3 and t.chance(0.75):
        scene.ask_absent(t.question(topic, subjects[2]), said, "twins")


def denial(t: SceneSampler, scene: Scene) -> None:
    kind, subject = t.anyone()
    (topic,) = t.topics(kind, subject, many=kind == "person" and t.chance(0.3))
    value, wrong = t.value(topic), t.value(topic)
    question, form = t.question(topic, subject), t.rng.random()
    if form < 0.45:
        said = [t.denial(topic, subject, wrong), t.statement(topic, subject, value)]
        scene.ask(question, said, "denial")
        said = t.shuffled(said)
    elif form < 0.65:
        who, predicate = t.parts(topic, subject, "{v}")
        if predicate == "is {v}" and t.chance(0.5):
            both = f"not {wrong} but {marked(value)}"
        else:
            both = t.say("contrast", v=marked(value), old=wrong)
        if not predicate.endswith("{v}"):
            raise ExhaustedError
        said = [t.sentence(grammar.affirmed(who, predicate.replace("{v}", both)))]
        scene.ask(question, said, "denial")
    else:
        is_later = form > 0.85
        said = [t.statement(topic, subject, wrong)] if is_later else []
        said.append(t.denial(topic, subject, wrong, is_later))
        scene.ask_absent(question, said, "denial")
    _spread(t, scene, said)


def unasserted(t: SceneSampler, scene: Scene) -> None:
    kind, subject = t.anyone()
    (topic,) = t.topics(kind, subject)
    other = t.value(topic)
    who, predicate = t.parts(topic, subject, marked(other))
    if topic.fixed or t.chance(0.6):
        x, q = grammar.affirmed(who, predicate), grammar.inverted(who, predicate)
        said = [t.sentence(t.say("unasserted", x=x, q=q))]
    else:
        said = [t.sentence(t.say("unreal", b=grammar.infinitive(predicate), **grammar.slots(who)))]
    if t.chance(0.7):
        said.append(t.statement(topic, subject))
        scene.ask(t.question(topic, subject), said, "unasserted")
    else:
        question = (
            t.question(topic, subject) if t.chance(0.75) else t.whether(topic, subject, other)
        )
        scene.ask_absent(question, said, "unasserted")
    _spread(t, scene, said[::-1] if t.chance(0.7) else said)


def update(t: SceneSampler, scene: Scene) -> None:
    kind, subject = t.anyone()
    (topic,) = t.topics(kind, subject, changing=True)
    values = [t.value(topic) for _ in range(t.pick((2, 2, 3)))]
    said = [t.statement(topic, subject, values[0])]
    said += [t.update(topic, subject, *values[i : i + 2]) for i in range(len(values) - 1)]
    written = list(said)
    if t.chance(0.3):
        # The last word on a topic may be about someone else.
        bystander = t.subject(kind)
        written.append(t.statement(topic, bystander, frame="update"))
        if t.chance(0.4):
            scene.ask(t.question(topic, bystander), written[-1:], "update")
    if t.chance(0.2):
        form = t.fill("[<2020-2026>-<01-12>-{d}|{d} <mon>|<month> {d}]")
        days = sorted(t.shuffled(range(10, 29))[: len(written)])
        frame = t.pick(("{} ", "{} - ", "[{}] ", "{}: "))
        stamps = [frame.format(form.replace("{d}", str(day))) for day in days]
        scene.write(joined([[*line] for line in zip(stamps, written, strict=True)], "\n"))
    else:
        _spread(t, scene, written)
    question = t.styled(t.say("latest", q=t.wh(topic, subject)))
    question = question if t.chance(0.5) else t.question(topic, subject)
    scene.ask(question, [*written[len(said) :], *said], "update", "updated")
    if t.chance(0.25):
        frame = "before" if len(said) == 2 else "first"
        earlier = t.styled(t.say(frame, q=t.wh(topic, subject, past=True)))
        scene.ask(earlier, said[::-1], "earlier_value")
    elif t.chance(0.2):
        value, answer = t.pick(((values[0], "no"), (values[-1], "yes")))
        scene.ask(t.whether(topic, subject, value), said, "yes_no", "updated", answer)


def several(t: SceneSampler, scene: Scene) -> None:
    kind = t.pick(("person",) * 7 + ("team", "project", "event", "event", "company", "order"))
    subject = grammar.I if kind == "person" and t.chance(0.2) else t.subject(kind)
    (topic,) = t.topics(kind, subject, many=True)
    values = [t.value(topic) for _ in range(t.pick((2, 2, 2, 3, 3, 4)))]
    question, form = t.question(topic, subject), t.rng.random()
    if form < 0.17:
        listed = f"{', '.join(values[:-1])} and {values[-1]}"
        said = [t.sentence(grammar.affirmed(*t.parts(topic, subject, marked(listed))))]
        scene.ask(question, said, "list_in_sentence")
        scene.write([*said])
        return
    if form < 0.45:
        heading = t.say("list_heading", n=t.pick(topic.nouns), **grammar.slots(subject))
        if subject.is_pronoun:
            heading = f"my {t.pick(topic.nouns)}:"
        bullet = t.pick(("- ", "- ", "* ", "\u2022 ", "{}. "))
        said = [Sentence(marked(value)) for value in values]
        items: list[list[Sentence | str]] = [[bullet.format(i), x] for i, x in enumerate(said, 1)]
        scene.write(joined([grammar.capitalised(heading), *items], "\n"))
    else:
        frames = ["plain"] + ["also"] * (len(values) - 1)
        said = [t.statement(topic, subject, *pair) for pair in zip(values, frames, strict=True)]
        written = list(said)
        if t.chance(0.4):
            is_denial = t.chance(0.5)
            other = subject if is_denial else t.subject(kind)
            extra = (t.denial if is_denial else t.statement)(topic, other, t.value(topic))
            written.insert(t.pick(range(1, len(said) + 1)), extra)
        _spread(t, scene, written)
        if t.chance(0.15):
            scene.ask(t.whether(topic, subject, values[0]), said[::-1], "yes_no", answer="yes")
    scene.ask(question, said, "several", "several")


def first_person(t: SceneSampler, scene: Scene) -> None:
    (topic,) = t.topics("person", grammar.I)
    *people, stranger = t.shuffled([grammar.I, t.subject("relative"), t.subject("relative")])
    said = [t.statement(topic, person) for person in people]
    _spread(t, scene, said)
    for person, sources in zip(people, (said[::-1], said), strict=True):
        if t.chance(0.8):
            scene.ask(t.question(topic, person), sources, "first_person")
    if t.chance(0.3):
        scene.ask_absent(t.question(topic, stranger), said, "first_person")


def _referent(t: SceneSampler, kind: str) -> tuple[NounPhrase, NounPhrase]:
    """A subject, and a shorter way to refer back to it."""
    if kind == "person":
        name = t.unique("<given> <surname>; <full_name>", strictly=True)
        short = [grammar.named(part) for part in name.split()]
        return grammar.named(name), t.pick(
            (grammar.HE, grammar.SHE, *short, grammar.SHE, grammar.HE)
        )
    subject = t.subject(kind)
    noun = {"building": subject.text.split()[-1].lower(), "thing": "item", "pet": "animal"}
    return subject, grammar.IT if t.chance(0.45) else grammar.named(f"the {noun.get(kind, kind)}")


def reference(t: SceneSampler, scene: Scene) -> None:
    kind = t.pick(("person",) * 7 + ("building",) * 3 + ("company",) * 2 + THINGS)
    pairs = [_referent(t, kind) for _ in range(t.pick((1, 1, 2)))]
    first, *rest = t.topics(kind, pairs[0][0], t.pick((2, 2, 3)), own=True)
    for subject, short in pairs:
        # A second name in the opening would leave a pronoun unclear.
        if first.value in table("names")["subjects"] or t.chance(0.2):
            said = [t.sentence(t.say("introduction", s=subject.text))]
        else:
            said = [t.statement(first, subject)]
        for topic in rest:
            said.append(t.sentence(t.clause(topic, short, t.value(topic))))
            if t.chance(0.8):
                scene.ask(t.question(topic, subject), said, "reference")
            if topic.value in table("names")["subjects"]:
                break
        scene.write(joined(said, " "))
    if rest and t.chance(0.15):
        scene.ask_absent(t.question(rest[0], t.subject(kind)), said[:2], "reference")


def yes_or_no(t: SceneSampler, scene: Scene) -> None:
    kind, subject = t.anyone()
    (topic,) = t.topics(kind, subject, many=kind == "person" and t.chance(0.3), own=True)
    value, other = t.value(topic), t.value(topic)
    said, form = [t.statement(topic, subject, value)], t.rng.random()
    if form < 0.44:
        if t.chance(0.3):
            said.insert(0, t.denial(topic, subject, other))
        scene.ask(t.whether(topic, subject, value), said, "yes_no", answer="yes")
    elif form < 0.66 and not topic.many:
        scene.ask(t.whether(topic, subject, other), said, "yes_no", answer="no")
    elif form < 0.88:
        said = [*said[: t.pick((0, 1))], t.denial(topic, subject, other)]
        scene.ask(t.whether(topic, subject, other), said, "yes_no", answer="no")
    elif t.chance(0.5):
        scene.ask_absent(t.whether(topic, t.subject(kind), value), said, "yes_no")
    else:
        (unstated,) = t.topics(kind, subject, own=True)
        scene.ask_absent(t.whether(unstated, subject, t.value(unstated)), said, "yes_no")
    _spread(t, scene, t.shuffled(said))


def two_hops(t: SceneSampler, scene: Scene) -> None:
    kind, subject = t.anyone()
    count = 1 if subject == grammar.I else len(own_topics(kind))
    bridges = [
        topic
        for topic in t.topics(kind, subject, count, own=True)
        if topic.value in table("names")["subjects"]
    ]
    if not bridges:
        raise ExhaustedError
    bridge = bridges[0]
    middle, decoy = t.subject(bridge.value), t.subject(bridge.value)
    (topic,) = t.topics(bridge.value, middle, own=True)
    if bridge.refer and not subject.is_pronoun and t.chance(0.5):
        described = t.fill(t.pick(bridge.refer), **grammar.slots(subject))
        asked = NounPhrase(described, described, f"{t.attribute(bridge, subject)}'s")
    else:
        asked = grammar.named(t.attribute(bridge, subject))
    said = [t.statement(topic, decoy), t.statement(bridge, subject, middle.text)]
    question = t.styled(t.wh(topic, asked))
    if t.chance(0.85):
        said = [*said[t.pick((0, 0, 1)) :], t.statement(topic, middle)]
        scene.ask(question, said, "two_hops", "multi_hop")
    else:
        scene.ask_absent(question, said, "two_hops")
    _spread(t, scene, t.shuffled(said))


def filler(t: SceneSampler, scene: Scene) -> None:
    """A chunk that nothing asks about."""
    kind = t.pick(("person", *THINGS))
    subject = t.subject(kind)
    said = [t.statement(t.topics(kind, subject)[0], subject), t.sentence(t.say("filler"))]
    scene.write(joined(said[: t.pick((1, 2))], " "))
