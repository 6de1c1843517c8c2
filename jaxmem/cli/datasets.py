"""What `qa` and `strata` share: the flags that choose a data set and a sample of it."""

import functools
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxmem.cli.evaluation import given

if TYPE_CHECKING:
    from jaxmem.data import Dataset

OPTIONS = ("tasks", "lengths", "books", "variant", "chunk_words")
FLAGS = (*OPTIONS, "limit")
"""The flags that mean something only with --dataset."""


def define_flags(flag_values: flags.FlagValues, module_name: str) -> None:
    """The command itself defines --data, --split and --seed."""
    common: dict[str, Any] = {"flag_values": flag_values, "module_name": module_name}
    text = functools.partial(flags.DEFINE_string, default=None, **common)
    size = functools.partial(flags.DEFINE_integer, default=None, lower_bound=1, **common)
    text(
        "dataset",
        help="babi, babilong, fairytaleqa, friendsqa, locomo, longmemeval, molweni, qed or squad.",
    )
    flags.DEFINE_list("tasks", None, "Of babi or babilong, such as qa1,qa2.", **common)
    flags.DEFINE_list("lengths", None, "Of babi or babilong, in tokens, such as 0k,4k.", **common)
    text("books", help="What lengthens babi: a folder of books to share among the splits, or one.")
    text("variant", help="Of longmemeval: oracle, s or m.")
    size("chunk_words", help="The most words in a data set's chunk; 60 by default.")
    size("limit", help="Ask only this many questions, drawn evenly from the categories by --seed.")


def open_chosen(flag_values: flags.FlagValues) -> "Dataset":
    from jaxmem.data import open_dataset

    options = given(flag_values, *OPTIONS, "split", "seed")
    return sampled(open_dataset(flag_values.dataset, flag_values.data, **options), flag_values)


def sampled(dataset: "Dataset", flag_values: flags.FlagValues) -> "Dataset":
    return dataset.sample(flag_values.limit, flag_values.seed) if flag_values.limit else dataset
