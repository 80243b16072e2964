"""`mishear separate`."""

from collections.abc import Sequence
from pathlib import Path

import torch

from mishear.cli.parsing import add_separator_options, command_parser, parse
from mishear.cli.trainer import add_trainer_options, build_trainer
from mishear.core.audio import encode_wav, read_audio
from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.models.catalog import load_separator


def run(argv: Sequence[str]) -> None:
    parser = command_parser("separate")
    parser.add_argument("file", metavar="FILE", help="Audio of any common format, rate and channel count.")
    add_separator_options(parser, required=True)
    parser.add_argument("--out", type=str, required=True, help="The folder for STEM_s1.wav, STEM_s2.wav and so on.")
    add_trainer_options(parser, training=False)
    options = parse(parser, argv)
    file, folder = Path(options.file).expanduser(), Path(options.out).expanduser()
    mixture, trainer = read_audio(file), build_trainer(options.trainer, attacks=False)
    device = trainer.strategy.root_device
    separator = load_separator(options.separator, options.separator_rate).to(device)
    paths = [folder / f"{file.stem}_s{number}.wav" for number in range(1, separator.streams + 1)]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} exists, and mishear never overwrites audio; choose another --out")
    with torch.no_grad():
        streams = separator.separate(mixture.to(device))
    for path, stream in zip(paths, streams, strict=True):
        write_file(path, encode_wav(stream))
        print(path)
