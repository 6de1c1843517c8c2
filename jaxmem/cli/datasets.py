"""What `qa` and `strata` share: the flags that choose a data set and a sample of it."""

from typing import TYPE_CHECKING

from absl import flags

from jaxmem.cli.arguments import Definer
from jaxmem.cli.evaluation import given

if TYPE_CHECKING:
    from jaxmem.data.datasets.dataset import Dataset

OPTIONS = ("tasks", "lengths", "books", "variant", "chunk_words")
FLAGS = (*OPTIONS, "limit")
"""The flags that mean something only with --dataset."""


def define_flags(define: Definer) -> None:
    """The command itself defines --data, --split and --seed."""
    names = "babi, babilong, fairytaleqa, friendsqa, locomo, longmemeval, molweni, qed or squad."
    define.text("dataset", help=names)
    define.list("tasks", help="Of babi or babilong, such as qa1,qa2.")
    define.list("lengths", help="Of babi or babilong, in tokens, such as 0k,4k.")
    define.text("books", help="What lengthens babi: a book, or a folder to share among the splits.")
    define.text("variant", help="Of longmemeval: oracle, s or m.")
    define.count("chunk_words", help="The most words in a data set's chunk; 60 by default.")
    define.count("limit", help="Ask only so many questions, drawn evenly from the categories.")


def open_chosen(flag_values: flags.FlagValues) -> "Dataset":
    from jaxmem.data import open_dataset

    options = given(flag_values, *OPTIONS, "split", "seed")
    return sampled(open_dataset(flag_values.dataset, flag_values.data, **options), flag_values)


def sampled(dataset: "Dataset", flag_values: flags.FlagValues) -> "Dataset":
    return dataset.sample(flag_values.limit, flag_values.seed) if flag_values.limit else dataset
