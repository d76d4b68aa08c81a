"""Keeps what tests say as text, so that no terminal or CI service takes it for an instruction."""

import contextlib
import hashlib
import re

_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
_NOT_ASCII_TEXT = re.compile(r"[^\n\t -~]")
# GitHub obeys `::name::` however far it is indented. It obeys `##[name]` anywhere in a line, as
# Azure does `##vso[name]` and TeamCity `##teamcity[name]`.
_LEADING_COLONS = re.compile(r"^([ \t]*)(?=::)", re.MULTILINE)
_SERVICE_MESSAGE = re.compile(r"(##(?:vso|teamcity)?)(?=\[)", re.IGNORECASE)


def printable(text: str) -> str:
    """`text` with control and invisible characters spelled out, as in `\\x1b`.

    Line feeds and tabs stay. Every character that is left is valid in XML.
    """
    if text.isprintable():
        return text
    return _NOT_ASCII_TEXT.sub(_spell_out, text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """As `printable`, with line feeds and tabs spelled out too."""
    return text if text.isprintable() else "".join(map(_visible, text))


def inert(text: str) -> str:
    """`text` as it may be printed to a terminal or a CI log."""
    return _LEADING_COLONS.sub(r"\1\\", _SERVICE_MESSAGE.sub(r"\1\\", printable(text)))


def inert_command(command: str, encoding: str = "utf-8") -> str:
    """A shell-quoted command, respelled to be inert and still mean the same to bash and zsh.

    `shlex.quote` has put all that needs respelling between single quotes.
    """

    def respell(match: re.Match[str]) -> str:
        character = match[0]
        if character.isprintable() and character.encode(encoding, "ignore"):
            return character
        octets = "".join(f"\\x{octet:02x}" for octet in character.encode(errors="replace"))
        return f"'$'{octets}''"

    return _SERVICE_MESSAGE.sub(r"\1''", _NOT_PLAIN_ASCII.sub(respell, command))


def writable(text: str) -> str:
    """A name that is not in the system's encoding holds surrogates, which UTF-8 cannot."""
    with contextlib.suppress(UnicodeError):  # In an ASCII locale, they stand for good UTF-8.
        return text.encode(errors="surrogateescape").decode()
    return escaped(text)


def escaped(text: str, encoding: str = "utf-8") -> str:
    """With what the encoding lacks spelled out. UTF-8 lacks only lone surrogates."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def str_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return "(its str() fails)"


def top_line(text: str) -> str:
    """The first that is not blank."""
    return text.strip().partition("\n")[0].strip()


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def short_id(test: str) -> str:
    """A test's id as a command can hold it. Windows allows 8,191 characters, Linux 131,072."""
    if len(test) <= 2_000 and "\0" not in test:
        return test
    digest = hashlib.sha256(escaped(test).encode()).hexdigest()[:16]
    return f"{test[:200].partition(chr(0))[0]}...#{digest}"


def excerpt(text: str, limit: int) -> str:
    """About `limit` characters of a traceback: its start names the error, its end the place."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[-half:]}"


def toml_string(text: str) -> str:
    """In quotes, as TOML reads it back, and with nothing invisible."""
    if text.isprintable() and "'" not in text and ('"' in text or "\\" in text):
        return f"'{text}'"
    quoted = escaped(text).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{_NOT_PLAIN_ASCII.sub(_toml_character, quoted)}"'


def _toml_character(match: re.Match[str]) -> str:
    character, code = match[0], ord(match[0])
    if character.isprintable():
        return character
    return "\\n" if character == "\n" else f"\\u{code:04x}" if code < 2**16 else f"\\U{code:08x}"


def _spell_out(match: re.Match[str]) -> str:
    return _visible(match[0])


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]
