"""Writes checkpoints/training_audio.json, by which the shipped recognisers are kept from their training audio.

python scripts/list_shipped_audio.py path/to/an4
"""

import json
import sys

from mishear.core.files import write_file
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.identity import readable
from mishear.models.catalog import load_recognizer
from mishear.models.provenance import SHIPPED_AUDIO, as_record
from mishear.models.weights import checksum
from mishear.run_files.roster import signatures_of


def main(an4: str) -> None:
    """List the training split of each model's corpus under the checksum of its weights."""
    records = {}
    for name, data in {"ds2-an4": an4, "ds2-an4-robust": an4, "ds2-sample": "sample"}.items():
        audio = signatures_of(readable(open_corpus(data).read("train")))
        records[checksum(load_recognizer(name).state_dict())] = {"model": name} | as_record(audio)
    write_file(SHIPPED_AUDIO, json.dumps(records, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
