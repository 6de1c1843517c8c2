"""Where sentences end."""

import textwrap

import pytest

from jaxmem.text.sentences import split_sentences

ABBREVIATIONS = [
    ["Tom Hale lives in Ft. Worth.", "Ann lives in Oslo."],
    ["The rent is Rs. 5000.", "It is due on Monday."],
    ["The office is on Elm Rd. near the park.", "Bob works there."],
    ["Sen. Ortiz met Gov. Hale and Rep. Diaz.", "Nobody else came."],
    ["The flat is Apt. 4B in Bldg. 7.", "Mia rents it."],
    ["Call Tel. 555 0100 or ext. 12.", "Ask for Ann."],
    ["The box weighs 5 lbs. and is 3 ft. long.", "Tom packed it."],
    ["The wall is 12 ft.", "Ann built it."],
    ["Ann works at Acme Inc.", "Bob works at Initech."],
    ["Ann lives on Main St.", "Bob lives on Elm Ave."],
    ["Ann was born in St. Louis.", "Bob was not."],
    ["The meeting is on Tue. 4 Jun. at noon.", "Bring tea."],
    ["The U.S. Army bought it.", "Ann sold it."],
    ["Ann moved to the U.S.", "She likes it."],
    ["Dr. Wu met J. R. Hale at 3 p.m. on Friday.", "Why?"],
    ["The shop shuts at 5 p.m.", "Ann leaves then."],
    ["See No. 5, e.g. Oslo.", "12 people came."],
    ["The answer was no.", "5 people left."],
    ["See Sec. 4 and Eq. 2 in Ch. 3.", "Both are short."],
    ["Maj. Hale and Adm. Wu met Fr. Brown.", "Rain fell."],
    ["Smith et al. (2019) found it.", "Jones did not."],
    ["The firm was est. 1984 by Warner Bros. in Ohio.", "Ann joined later."],
    ["The case is Roe v. Wade.", "Ann read it."],
    ["The Dept. of Health called.", "Ann answered."],
    ["Ann has a B.Sc. in physics.", "Bob has a Ph.D."],
    ["The fee is Rp. 20000 or kr. 15.", "Pay Ann."],
    ["Pt. Reyes is foggy.", "Mt. Tam is not."],
    ["ann's son is max.", "bob's son is tom."],
    ["the trip is 5 km.", "bob drives."],
    ["The trip is 5 km.", "3 people walk it."],
    ["the wifi password is xkcd.", "bob set it."],
    ["ann rents an apt.", "bob is the ref.", "cy plays."],
    ["Ann drives a BMW.", "db-01 is down."],
    ["We meet on Sat.", "3 people come."],
    ["Ann's dog is Max.", "3 people feed it."],
    ["The lift takes max. 8 people.", "Add 2 tsp. salt."],
    ["At 5 p.m. the shop shuts.", "On 4 Jan. we left."],
    ["Ann flew to Minneapolis-St. Paul.", "'Mr. Hale met her.'"],
]
ORDINALS = [
    ["Wir ziehen am 31. August um.", "Das Büro ist im 3. Stock."],
    ["Urlaub ist vom 3. bis 17. September.", "Termin: 2. Oktober."],
    ["Es ist am 31.8. um neun.", "Wir öffnen von 9 bis 17.", "Danach ist zu."],
    ["Ann is 31.", "August is her son.", "I am 12.", "May I go?"],
]
LETTERS = [
    ["Ann sits in row F.", "Bob sits in row G."],
    ["We chose plan B.", "It worked."],
    ["Ann takes vitamin D.", "Bob takes vitamin C."],
    ["The flight leaves from Gate B.", "Tom Hale is the pilot."],
    ["John F. Kennedy spoke.", "Ann listened."],
    ["The book is by J. K. Rowling.", "Ann owns it."],
    ["Ann met J. Smith today.", "Bob did not."],
    ["Ann got an A.", "Bob got a B."],
    ["Ann's blood type is O.", "Bob's is A."],
    ["He fought in World War I.", "Ann did not."],
    ["The author Michael B. Jordan came.", "Ann left."],
    ["The sample had E. coli in it.", "Ann threw it out."],
    ["Ann parks in Lot C.", "Bob parks in Lot D."],
    ["The painter J. Turner came.", "Ann left."],
    ["Ann is in seat 12A.", "Bob is in 12B."],
    ["The manager is T. Okafor.", "Ann reports to her."],
    ["Ann works at AT&T.", "Bob works at IBM."],
    ["The battery is 12 v.", "The model K. Moss charged it."],
    ["Ann leads R&D.", "Bob leads sales."],
    ["The oven is at 180°C.", "Bake for an hour."],
    ["She appeared in director J. Abrams's film.", "Ann studied in professor J. Smith's lab."],
    ["He is a J. Crew model.", "The manager is T. Okafor's brother."],
    ["Ann's blood type is O.", "Bob's blood type is A."],
]
LINES = [
    ["the vault code is 7391", "the wifi password is tulip", "the gate code is 2468."],
    ["The vault code is 7391.", "the wifi password is tulip", "the gate code is 2468"],
    [
        "2024-03-01 10:00:01 INFO Started the worker on port 8080 with 4 threads",
        "2024-03-01 10:00:02 WARN Disk is 91% full, cleaning up old files now",
        "2024-03-01 10:00:05 INFO Finished the cleanup of the scratch folder.",
    ],
    ["Shopping:", "- eggs", "- milk", "1. Pay Ann.", "2. Call Bob."],
    ["Ann lives in Oslo", "Bob lives in Rome", "Cy lives in Bern."],
    ["name: Ann", "city: Oslo", "note: likes tea."],
    [
        "The quarterly planning meeting will be held in the Aurora Room",
        "Marta Okonkwo keeps her spare key under the blue flowerpot",
        "The staging database listens on port 5433 since last week.",
    ],
    [
        "the staging database listens on port 5433 since last week",
        "the spare key is under the blue flowerpot by the back door",
        "the planning meeting is in the aurora room on thursday.",
    ],
    ["the light is on", "the door is shut."],
    ["buy milk", "call mum", "pay the rent."],
    ["Ann lives in Oslo", "db-01 listens on port 80", "Bob lives in Rome."],
    ["The vault code is 7391", "the wifi password is tulip", "the gate code is 2468."],
    [
        "[db] connection lost while reading the list of all open orders",
        "[db] retrying in a moment with the second replica of the store.",
    ],
    [
        "Ann: did you move the spare key from under the blue flowerpot",
        "Bob: yes, it is in the shed now, behind the old tins of paint.",
    ],
    [
        "Ann Miller from accounting parks her car on level three",
        "Bob Stone from marketing parks his car on level two",
        "Cy Young from engineering parks his van on level five.",
    ],
    [
        "Went to see Dr. Lee about the knee and got a new brace",
        "Took the car to the garage for its yearly oil change",
        "Paid the rent and the water bill at the post office",
    ],
    [
        "Ann Miller from accounting parks her car on level three",
        "Bob Stone from marketing parks his car on level two.",
        "Cy Young from engineering parks his van on level five",
        "Di Moreno from purchasing parks her bike on level one",
    ],
    [
        "the vault code is 7391",
        "the porch light is on",
        "the wifi password for guests is tulip",
        "the gate code is 2468.",
    ],
]
PROSE = [
    "It was very late when the coach at last set down poor Mr. Ashby at the door.",
    "The committee had agreed that the new library would open in March, after Tom Hale and the "
    "builders had finished their work.",
    "Marta Okonkwo knew the spare key was under the blue flowerpot behind his shed.",
]


@pytest.mark.parametrize(
    ("separator", "sentences"),
    [
        (" ", ["Kestrel uses Python 3.11.", "Dr. Wu met J. R. Hale at 3 p.m. on Friday.", "Why?"]),
        (" ", ["See No. 5, e.g. Oslo.", "12 people came.", "We chose plan B.", "It worked."]),
        (" ", ["“Stop!” she said.", "“Why?”", "He left (at last).", "Fine."]),
        (" ", ["The cache is full.", "db-01 is down.", "iPhones are banned."]),
        (" ", ["my dentist is ann.", "my cat is tom."]),
        ("\n", ["Ann lives in Oslo", "Bob lives in Rome", "db-01 listens on port 80"]),
        ("\n", ["my dentist is Ann", "my cat is Tom"]),
        ("\n", ["Shopping:", "- eggs", "- milk", "1. Pay Ann.", "2. Call Bob."]),
        (
            "\n",
            [
                "The quarterly planning meeting will be held in the Aurora Room",
                "Marta Okonkwo keeps her spare key under the blue flowerpot",
                "The staging database listens on port 5433 since last week",
            ],
        ),
        ("", ["東京に住んでいます。", "「猫が好きですか？」", "はい！"]),
    ],
)
def test_sentence_ends(separator, sentences):
    assert split_sentences(separator.join(sentences)) == sentences


@pytest.mark.parametrize("sentences", ABBREVIATIONS + ORDINALS + LETTERS)
def test_a_full_stop_after_a_short_form_or_a_letter(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


@pytest.mark.parametrize("lines", LINES)
def test_a_full_stop_does_not_fuse_notes_logs_or_lists(lines):
    assert split_sentences("\n".join(lines)) == lines


@pytest.mark.parametrize("width", [30, 40, 50, 60, 72, 80, 100])
def test_wrapped_prose_is_joined(width):
    assert split_sentences(textwrap.fill(" ".join(PROSE), width)) == PROSE


@pytest.mark.parametrize(
    "text",
    [
        "Ann lives in\nOslo.",
        "Ann lives\nin Oslo.",
        "Ann keeps the spare key in\nthe garden shed behind the house, next to the old paint tins.",
        "The contract was signed last week by Ann Miller and her boss\n"
        "Tom Hale at the head office of the Northern Pacific Railway\nCompany in Seattle.",
        "The vault code, which Ann changed\nlast week, is 7391.",
        "Marta Okonkwo keeps her spare key under the blue flowerpot behind\nTom Hale's shed.",
        "- The staging database listens on the second\n  port of the gateway.",
    ],
)
def test_one_wrapped_sentence_is_joined(text):
    assert split_sentences(text) == [" ".join(text.split())]
