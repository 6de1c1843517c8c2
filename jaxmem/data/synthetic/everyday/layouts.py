"""Scenes in which a heading, a header or a column says what a value is about."""

from jaxmem.data.synthetic.everyday import grammar
from jaxmem.data.synthetic.everyday.sampler import THINGS, SceneSampler
from jaxmem.data.synthetic.everyday.scene import Passage, Scene, Sentence, joined, marked
from jaxmem.data.synthetic.lexicon import without_article

_KINDS = ("person", "person", "project", "project", "server", "event", *THINGS)
_CHANGES = (
    ("added", "add", "feature"),
    ("removed", "remove", "feature"),
    ("fixed", "fix", "defect"),
)


def _title(text: str) -> str:
    return grammar.capitalised(without_article(text))


def sections(t: SceneSampler, scene: Scene) -> None:
    kind = t.pick(_KINDS)
    subjects = [t.subject(kind) for _ in range(t.pick((2, 2, 3)))]
    topics = t.topics(kind, subjects[0], t.pick((2, 3, 4)))
    labels = [_title(t.pick(topic.nouns)) for topic in topics]
    heading, field, bullet = t.say("heading"), t.say("field"), t.pick(("", "", "- ", "- ", "* "))
    if t.chance(0.18):
        heading, field, bullet = "[{s}]", t.pick(("{n} = {v}", "{n}={v}", "{n}: {v}")), ""
        labels = [label.lower().replace(" ", "_") for label in labels]
    in_sentences = heading != "[{s}]" and kind != "person" and t.chance(0.15)
    passages, asks = [], []
    for subject in subjects:
        head = Sentence(heading.format(s=_title(subject.text)))
        lines: list[Sentence | Passage] = [head]
        missing = t.pick(topics) if len(topics) > 1 and t.chance(0.3) else None
        for topic, label in zip(topics, labels, strict=True):
            if topic is not missing:
                value = t.value(topic)
                line = Sentence(field.format(n=label, v=marked(without_article(value))))
                if in_sentences:
                    line = t.sentence(t.clause(topic, grammar.IT, value))
                lines.append([bullet, line])
                asks.append((topic, subject, [head, line]))
        if missing and t.chance(0.8):
            scene.ask_absent(t.question(missing, subject), asks[-1][2], "sections")
        passages.append(joined(lines, "\n"))
    for topic, subject, sources in t.shuffled(asks)[: t.pick((2, 3))]:
        scene.ask(t.question(topic, subject), sources, "sections")
    scene.write(
        *(passages if t.chance(0.4) else [joined(passages, t.pick(("\n\n", "\n\n", "\n")))])
    )


def table_rows(t: SceneSampler, scene: Scene) -> None:
    kind = t.pick(_KINDS)
    *subjects, absent = (t.subject(kind) for _ in range(t.pick((3, 4, 5))))
    topics = t.topics(kind, absent, t.pick((2, 3)))
    labels = [t.pick(("Name", _title(kind))), *(_title(t.pick(topic.nouns)) for topic in topics)]
    header = Sentence(f"| {' | '.join(labels)} |")
    rows = []
    for subject in subjects:
        cells = [without_article(t.value(topic)) for topic in topics]
        column = t.pick(range(len(topics)))
        cells[column] = marked(cells[column])
        rows.append(Sentence(f"| {' | '.join([_title(subject.text), *cells])} |"))
        if t.chance(0.65):
            scene.ask(t.question(topics[column], subject), [header, rows[-1]], "table")
    if t.chance(0.3):
        scene.ask_absent(t.question(topics[0], absent), [header, rows[0]], "table")
    scene.write(joined([header, "|" + t.pick(("---|", " --- |")) * len(labels), *rows], "\n"))


def changelog(t: SceneSampler, scene: Scene) -> None:
    product = t.unique("<label>", strictly=True)
    major, minor = t.fill("<0-9>"), int(t.fill("<0-20>"))
    versions = [f"{major}.{minor + i}.{t.fill('<0-4>')}" for i in range(t.pick((2, 3)))]
    if not t.claim(*versions):
        return
    lines: list[Sentence | str | Passage] = [
        t.fill("[# |]{s} [changelog|release notes]", s=product)
    ]
    form = t.pick(("## {}", "## {}", "Version {}", "### Release {}", "## [{}]"))
    for version in versions[:: t.pick((-1, -1, 1))]:
        head = Sentence(form.format(marked(version)))
        lines.append(head)
        for did, do, frame in t.shuffled(_CHANGES)[: t.pick((1, 2, 3))]:
            change = t.phrase(frame)
            line = Sentence(f"{did.title()}{t.pick(('', '', ':'))} {marked(change)}")
            lines.append(["- ", line])
            if t.chance(0.3):
                question = t.say("which_release", s=product, did=did, x=change)
                scene.ask(t.styled(question), [line, head], "changelog")
            elif t.chance(0.35):
                question = t.say("what_changed", s=product, did=did, do=do, v=version)
                scene.ask(t.styled(question), [head, line], "changelog")
    scene.write(joined(lines, "\n"))


def mail(t: SceneSampler, scene: Scene) -> None:
    sender, reader, copied = (t.unique("<given> <surname>", strictly=True) for _ in range(3))
    matter = t.phrase("mail_subject")
    values = {"From": sender, "To": reader, "Cc": copied, "Date": t.fill("<date>")}
    headers = {
        name: Sentence(f"{name}: {marked(value)}")
        for name, value in (values | {"NounPhrase": grammar.capitalised(matter)}).items()
        if name != "Cc" or t.chance(0.4)
    }
    if t.chance(0.4):
        headers["From"].text += f" <{sender.lower().replace(' ', '.')}@example.com>"
    name = t.pick(list(values))
    question = t.styled(t.say(f"mail_{name.lower()}", x=matter))
    if name in headers:
        scene.ask(question, [headers["NounPhrase"], headers[name]], "mail")
    else:
        scene.ask_absent(question, [headers["NounPhrase"], headers["To"]], "mail")
    author = grammar.named(sender)
    if t.chance(0.25):
        question = t.styled(t.say("mail_topic", **grammar.slots(author)))
        scene.ask(question, [headers["From"], headers["NounPhrase"]], "mail")
    # The topic is taken from the stream's own "I", who could otherwise be mistaken for the sender.
    kind = t.pick(("person", "event", "order", "project"))
    spoken = grammar.I if kind == "person" else t.subject(kind)
    (topic,) = t.topics(kind, spoken, own=True)
    body = t.statement(topic, spoken)
    if kind == "person":
        scene.ask(t.question(topic, author), [headers["From"], body], "mail")
    else:
        scene.ask(t.question(topic, spoken), [body], "mail")
    opening = t.say("salutation", s=reader.split()[0])
    closing = f"{t.say('farewell')}\n{sender.split()[0]}"
    scene.write(joined([joined(list(headers.values()), "\n"), opening, body, closing], "\n\n"))


def action_items(t: SceneSampler, scene: Scene) -> None:
    form, bullet = t.say("action"), t.pick(("- ", "* ", "- [ ] "))
    lines: list[str | Passage] = [t.say("action_heading")]
    for _ in range(t.pick((2, 3, 4))):
        owner, task = t.subject("person"), t.phrase("task")
        asks_who = t.chance(0.6)
        s, b = (marked(owner.text), task) if asks_who else (owner.text, marked(task))
        line = Sentence(grammar.capitalised(form.format(s=s, b=b)))
        lines.append([bullet, line])
        if t.chance(0.6):
            question = t.say("volunteer" if asks_who else "duty", b=task, **grammar.slots(owner))
            scene.ask(t.styled(question), [line], "action_items")
    if t.chance(0.2):
        scene.ask_absent(t.styled(t.say("volunteer", b=t.phrase("task"))), [line], "action_items")
    scene.write(joined(lines, "\n"))
