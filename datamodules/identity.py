"""Utterances by their content, whatever their files are called."""

from collections.abc import Sequence
from itertools import islice

from mishear.core.seeding import derive_seed
from mishear.datamodules.clips import Content
from mishear.datamodules.corpus import Fault, Utterance
from mishear.datamodules.index import contents
from mishear.datamodules.mixing.mixture import Recipe
from mishear.run_files.roster import Member, Roster, ids_among, signatures_of


def identify(utterances: Sequence[Utterance]) -> list[Member | Fault]:
    """Return each utterance as a member of a roster, or what is wrong with its audio."""
    found = iter(contents([path for utterance in utterances for path in utterance.files]))
    return [_member(utterance, list(islice(found, len(utterance.files)))) for utterance in utterances]


def readable(utterances: Sequence[Utterance]) -> Roster:
    """Return the roster of the utterances whose audio can be read."""
    return [member for member in identify(utterances) if isinstance(member, Member)]


def shared_audio(first: Sequence[Utterance], second: Sequence[Utterance], roles: str) -> str | None:
    """Name a recording that is in both sets, be it as a copy under another name or in another lossless format."""
    earlier, later = readable(first), readable(second)
    if not (copies := ids_among(signatures_of(earlier), later)):
        return None
    original = ids_among(signatures_of([member for member in later if member.id == copies[0]]), earlier)[0]
    one, other = next(u.label for u in first if u.id == original), next(u.label for u in second if u.id == copies[0])
    again, more = f", the second time as {other}" * (one != other), f", and so are {len(copies) - 1} more"
    return f"{one} is in both the {roles} data{again}{more * (len(copies) > 1)}"


def _member(utterance: Utterance, outcomes: Sequence[Content | Fault]) -> Member | Fault:
    files = [outcome for outcome in outcomes if isinstance(outcome, Content)]
    if len(files) < len(outcomes):
        return next(outcome for outcome in outcomes if isinstance(outcome, Fault))
    speech, mixture = files, utterance.mixture
    if mixture:  # noise may well be shared
        speech = [file for path, file in zip(mixture.files, files, strict=True) if path in mixture.sources]
    gains = list(mixture.gains) if isinstance(mixture, Recipe) else None
    checksum = derive_seed(utterance.texts, [file.checksum for file in files], gains)
    signatures = [file.signature for file in speech if file.signature is not None]
    return Member(utterance.id, max(file.seconds for file in speech), checksum, signatures)
