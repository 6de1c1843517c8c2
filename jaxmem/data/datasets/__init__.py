"""Public data sets as streams, with each question placed at its evidence."""

from jaxmem.data.datasets.catalog import DATASETS, open_dataset
from jaxmem.data.datasets.dataset import Dataset

__all__ = ["DATASETS", "Dataset", "open_dataset"]
