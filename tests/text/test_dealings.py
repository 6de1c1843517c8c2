import pytest

from jaxmem.text.dealings import is_reversed


@pytest.mark.parametrize(
    ("question", "sentence", "expected"),
    [
        ("How much do I owe Bo?", "Bo owes me 5 euros.", True),
        ("How much does Bo owe me?", "I still owe Bo 5 euros.", True),
        ("What did Ann lend to Bo?", "Last week Bo Lind lent Ann a drill.", True),
        ("When did we pay Bo?", "Bo has paid us.", True),
        ("How much does Bo owe me?", "Bo owes me 5 euros.", False),
        ("How much do I owe Bo?", "Bo owes me 5 euros, and I owe Bo 2.", False),
        ("How much do I owe Bo?", "Cy owes me 5 euros.", False),
        ("How much do I owe Bo?", "Bo lent me 5 euros.", False),
        ("Where did I meet Bo?", "Bo met me in Riga.", False),
        ("Do I owe Bo money?", "Bo owes me 5 euros.", False),
    ],
)
def test_a_dealing_the_other_way_round(question, sentence, expected):
    assert is_reversed(question, sentence) == expected
