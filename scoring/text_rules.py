"""The rules by which a run compares transcripts."""

from dataclasses import dataclass

from mishear.core.text import normalize


@dataclass(frozen=True)
class TextRule:
    name: str = "basic"
    language: str | None = None

    def __call__(self, text: str) -> str:
        return normalize(text)


BASIC = TextRule()
