"""Small files in each data set's layout, with the quirks of the real ones. The text is our own."""

import gzip
import json

QA1 = """1 Mary went to the kitchen.
2 John moved to the garden.
3 Where is Mary? \tkitchen\t1
4 Mary travelled to the office.
5 John went back to the hallway.
6 Where is Mary? \toffice\t4
1 Sandra journeyed to the bedroom.
2 Where is Sandra? \tbedroom\t1
"""
QA1_TRAIN = "1 Sandra journeyed to the bedroom.\n2 Where is Sandra? \tbedroom\t1\n" + "".join(
    f"1 {name} went to the {room}.\n2 Where is {name}? \t{room}\t1\n"
    for name in ("Mary", "John", "Daniel")
    for room in ("garden", "office", "hallway")
)
QA2 = """1 John went to the garden.
2 Mary got the milk there.
3 Mary moved to the office.
4 John took the apple.
5 Where is the milk? \toffice\t2 3
6 Where is the apple? \tgarden\t4 1
"""
QA4 = "1 The office is north of the garden.\n2 What is the office north of?\tgarden\t1\n"
QA5 = "1 Fred gave the milk to Jeff.\n2 Who received the milk? \tJeff\t1\n"

STORY = (
    'section,text\r\n1,"A heron lived by the weir. The miller kept\r\na grey goose."\r\n'
    '2,"One night the goose ran off. The heron found a silver key."\r\n'
    '2,"It opened the granary."\r\n3,"The miller wept, and then he laughed."\r\n'
)
QUESTIONS = """\
question,question_id,local-or-sum,cor_section,attribute1,ex-or-im1,answer1,answer2,ex-or-im2,answer4,comments
What did the miller keep?,1,local,1,action,explicit,A grey goose.,a bird,doubt,a goose,
What did the key open?,2,local,2,action,explicit,the granary,,,,odd
"Who lived
by the weir?",2,summary,"1,3",character,explicit,a heron,,,,
How did the miller feel?,3,summary,"1, 2",feeling,implicit,Sad,,,,
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = (content if isinstance(content, str) else json.dumps(content)).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_babi(folder):
    root = folder / "tasks_1-20_v1-2"
    for name, text in {"qa1_a": QA1, "qa2_b": QA2, "qa4_c": QA4, "qa5_d": QA5}.items():
        write(root / f"en/{name}_test.txt", text)
    write(root / "en/qa1_a_train.txt", QA1)
    write(root / "en-10k/qa1_a_train.txt", QA1_TRAIN)
    write(root / "hn/qa3_e_test.txt", "another language")
    return folder


def write_books(folder):
    for name in ("alder", "birch", "cedar"):
        prose = " ".join(f"Leaf {number} of the {name} fell." for number in range(40))
        write(folder / f"{name}.txt", f"Legal.\n*** START OF IT\n{prose}\n*** END OF IT\nLegal.")
    return folder


def write_babilong(folder):
    text = "It was a dark\nnight. Mary went to the office. And so the\nship sailed on to"
    for name in ("qa1/0k", "qa1/16k", "qa1/4k", "qa2/4k"):
        rows = [{"input": text, "question": "Where is Mary? ", "target": "office"}] * 2
        write(folder / f"data/{name}.json", rows)
    return folder


def write_fairytaleqa(folder):
    root = folder / "data-by-train-split"
    for split, name in (("train", "weir"), ("val", "mill"), ("test", "heron")):
        write(root / f"section-stories/{split}/{name}-story.csv", STORY)
        write(root / f"questions/{split}/{name}-questions.csv", QUESTIONS)
    write(folder / "data-by-origin/questions/norse/heron-questions.csv", QUESTIONS)
    return folder


def locomo():
    def turn(id_, speaker, text, **more):
        return {"dia_id": id_, "speaker": speaker, "text": text, **more}

    def question(text, category, evidence, **answers):
        return {"question": text, "category": category, "evidence": evidence, **answers}

    conversation = {
        "session_10": [turn("D10:1", "Ada", "I sold the kayak in 2023.")],
        "session_10_date_time": "9:05 am on 2 June, 2023",
        "session_2": [
            turn("D2:1", "Ada", "I bought a red kayak."),
            turn("D2:2", "Bo", "Look!", blip_caption="a photo of a lake"),
        ],
        "session_2_date_time": "1:56 pm on 8 May, 2023",
        "session_11_date_time": "1:00 pm on 9 June, 2023",
    }
    qa = [
        question("What did Ada buy?", 4, ["D2:1", "D2:1"], answer="a red kayak"),
        question("When was it sold?", 2, ["D10:01"], answer=2023),
        question("What did she do?", 1, ["D2:1; D10:1", "D"], answer="bought, sold"),
        question("What did Bo share?", 4, ["D2:1 D:2:2", "D4:36"], answer="a lake"),
        question("Is Ada sporty?", 3, [], answer="Yes; she paddles"),
        question("What did Bo buy?", 5, ["D2:1"], adversarial_answer="a red kayak"),
        question("Did Bo sell it?", 5, ["D10:1"], adversarial_answer="Yes", answer="No"),
    ]
    derived = {"observation": {"x": "SECRET"}, "session_summary": {"x": "SECRET"}}
    return [{"sample_id": "conv-1", "conversation": conversation, "qa": qa, **derived}]


def longmemeval():
    def turn(role, content, **more):
        return {"role": role, "content": content, **more}

    def instance(id_, type_, answer, marked):
        sessions = [
            [
                turn("assistant", "You own 3 bikes.", has_answer=marked),
                turn("assistant", "Nice ones.", has_answer=False),
            ],
            [turn("user", "First."), turn("user", " ")],
            [turn("user", "Second.")],
            [turn("user", "After the question.")],
        ]
        return {
            "question_id": id_,
            "question_type": type_,
            "question": "How many bikes?",
            "question_date": "2023/04/10 (Mon) 22:00",
            "answer": answer,
            "answer_session_ids": ["answer_1"],
            "haystack_session_ids": ["answer_1", "twice", "twice", "late"],
            "haystack_dates": [f"2023/04/10 (Mon) {hour}:00" for hour in (20, 10, 10, 23)],
            "haystack_sessions": sessions,
        }

    return [
        instance("a", "multi-session", 3, True),
        instance("b", "knowledge-update", "three", False),
        instance("c_abs", "multi-session", "You did not say.", False),
    ]


def write_all(folder):
    """A folder such as JAXMEM_DATA names."""
    write_babi(folder / "babi")
    write_books(folder / "books")
    write_babilong(folder / "babilong")
    write_fairytaleqa(folder / "fairytaleqa")
    write(folder / "locomo/locomo10.json", locomo())
    write(folder / "longmemeval/longmemeval_oracle.json.gz", longmemeval())
    write(folder / "friendsqa/friendsqa_dev.json", friendsqa())
    write(folder / "molweni/dev.json.gz", molweni())
    write(folder / "molweni/test.json", molweni())
    write(folder / "qed/qed-dev.jsonlines.gz", qed())
    return folder


def asked(stream):
    """Each asked fact, with the number of its chunk and the text of its evidence."""
    chunks = list(stream.chunks)
    return [
        (fact, number, [chunks[at].text[start:end] for at, start, end in fact.evidence])
        for number, chunk in enumerate(chunks)
        for fact in chunk.facts
        if fact.asked
    ]


def text_of(stream):
    return " ".join(chunk.text for chunk in stream.chunks)


def squad():
    def question(id_, text, *answers):
        listed = [{"text": answer, "answer_start": start} for answer, start in answers]
        return {"id": id_, "question": text, "answers": listed, "is_impossible": not answers}

    mill = "The  Cafe\u0301 opened in 1850 by the river. Its old mill was burnt down in 1850 too."
    asked = [
        question(
            "a", "When did the Cafe\u0301 open?", ("1850", mill.rindex("1850")), ("in 1850", 17)
        ),
        question("b", "Who built the mill?"),
    ]
    bridge = {"context": "The bridge is red.", "qas": [question("c", "Its colour?", ("red", 0))]}
    return {
        "data": [
            {"title": "Town", "paragraphs": [{"context": mill, "qas": asked}]},
            {"title": "Bridge", "paragraphs": [{"context": "It is old.", "qas": []}, bridge]},
        ]
    }


def molweni():
    turns = [("Ann_", "my  WiFi drops"), ("bo", "try wifi off , then WiFi on"), ("Ann_", "thanks")]
    context = " ".join(f"{speaker}: {text}" for speaker, text in turns).lower()

    def question(id_, text, answer=None, start=None):
        start = context.rfind(answer or "") if start is None else start
        answers = [{"text": answer, "answer_start": start}] if answer else []
        return {"id": id_, "question": text, "answers": answers, "is_impossible": not answer}

    qas = [
        question("a", "What goes on ?", "wifi"),
        question("b", "Who helps ?", "bo"),
        question("c", "Which card is it ?"),
        question("d", "What happens ?", "drops bo: try"),
        question("e", "What is the fault ?", "drops", start=0),
    ]
    edus = [{"speaker": speaker, "text": text} for speaker, text in turns]
    return {"data": {"dialogues": [{"edus": edus, "context": context, "qas": qas}]}}


def friendsqa(scenes=1):
    turns = [
        (["#NOTE#"], "( Ida enters . )"),
        (["Ida Roe"], "I ca n't pay , Jo . It 's Jo 's turn !"),
        (["Jo Lund", "Al"], "No ."),
    ]

    def question(id_, text, *answers):
        keys = ("answer_text", "utterance_id", "inner_start", "is_speaker")
        listed = [dict(zip(keys, (*each, each[2] < 0), strict=True)) for each in answers]
        return {"id": id_, "question": text, "answers": listed}

    def scene(title):
        said = [{"uid": n, "speakers": s, "utterance": u} for n, (s, u) in enumerate(turns)]
        qas = [
            question(f"{title}_Whose", "Whose turn is it ?", ("Jo", 1, 9), ("Jo 's turn !", 1, 9)),
            question(f"{title}_Who", "Who wo n't pay ?", ("Al", 2, -1)),
        ]
        return {"title": title, "paragraphs": [{"utterances:": said, "qas": qas}]}

    return {"data": [scene(f"c{number}") for number in range(scenes)]}


def qed(examples=1):
    text = "Elm Hall , by Ede and Fox , was sold to Fox ."
    ede, fox, buyer = (
        {"start": at, "end": at + 3, "string": text[at : at + 3]} for at in (14, 22, 40)
    )
    example = {
        "title_text": "Elm Hall",
        "question_text": "who owns elm hall",
        "paragraph_text": text,
        "original_nq_answers": [[ede, fox], [buyer]],
    }
    return "".join(f"{json.dumps({'example_id': -n, **example})}\n" for n in range(1, examples + 1))
