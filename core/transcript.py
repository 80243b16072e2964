"""What a recogniser heard."""

from typing import Self


class Transcript(str):
    """A text, with what its decoding knew of it. A recogniser that knows nothing more returns plain strings."""

    reached_cap: bool  # the decoder was stopped at its length cap
    language: str | None  # the code of the language that the decoder chose or was given

    def __new__(cls, text: str, reached_cap: bool = False, language: str | None = None) -> Self:
        transcript = super().__new__(cls, text)
        transcript.reached_cap, transcript.language = reached_cap, language
        return transcript
