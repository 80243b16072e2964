"""`mishear transcribe`."""

from collections.abc import Sequence
from pathlib import Path

from mishear.cli.parsing import add_separator_options, command_parser, parse
from mishear.cli.systems import add_pipeline_options, load_systems, one_separator
from mishear.cli.trainer import add_trainer_options, build_trainer
from mishear.core.audio import audio_seconds, read_audio
from mishear.core.signals import Waveforms


def run(argv: Sequence[str]) -> None:
    parser = command_parser("transcribe")
    parser.add_argument("files", nargs="+", metavar="FILE", help="Audio of any common format, rate and channel count.")
    parser.add_argument("--recognizer", type=str, required=True, help="A model name, Hugging Face id or file.")
    add_separator_options(parser)
    add_pipeline_options(parser)
    add_trainer_options(parser, training=False)
    options = parse(parser, argv)
    for file in options.files:
        audio_seconds(Path(file))  # name a bad file before any work is done
    device = build_trainer(options.trainer, attacks=False).strategy.root_device
    (system,) = load_systems(options, [options.recognizer], one_separator(options))
    pipeline = system.pipeline.to(device)
    for file in options.files:
        (texts,) = pipeline.transcribe(Waveforms.from_clips([read_audio(Path(file)).to(device)]))
        for text in texts:
            print(f"{file}\t{text}", flush=True)
