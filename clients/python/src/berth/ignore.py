"""The rules of .gitignore and .berthignore."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

TOKEN = re.compile(r"(?:^|(?<=/))\*\*(?:/|$)|\\.|\[[!^]?\]?[^\]]*\]|.")


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]
    keeps: bool
    only_folders: bool


def translate(token: str) -> str:
    """Turns one element of a glob into a regular expression."""
    if token.startswith("[") and len(token) > 2:
        negated = token[1] in "!^"
        members = re.sub(r"[^\w-]", lambda sign: re.escape(sign[0]), token[1 + negated : -1])
        return f"(?!/)[{'^' * negated}{members}]"
    return {"**/": "(?:.*/)?", "**": ".+", "*": "[^/]*", "?": "[^/]"}.get(token) or re.escape(token[-1])


def rules_in(folder: Path, prefix: str) -> list[Rule]:
    """Reads a folder's rules. Prefix is that folder's path from the top, with a slash unless it is empty."""
    rules = []
    for file in (folder / ".gitignore", folder / ".berthignore"):
        if not file.is_file():
            continue
        text = file.read_text(json.detect_encoding(file.read_bytes()), "surrogateescape")
        for line in text.split("\n"):
            line = re.sub(r"(?<!\\) +$", "", line)
            glob = line.removeprefix("!").removesuffix("/")
            if not glob or line.startswith("#"):
                continue
            glob = glob.removeprefix("/") if "/" in glob else "**/" + glob
            try:
                pattern = re.compile(re.escape(prefix) + "".join(map(translate, TOKEN.findall(glob))), re.DOTALL)
            except re.error:
                continue  # as with git, a range like [z-a] matches nothing
            rules.append(Rule(pattern, line.startswith("!"), line.endswith("/")))
    return rules


def is_ignored(rules: list[Rule], path: str, is_folder: bool) -> bool:
    for rule in reversed(rules):
        if (is_folder or not rule.only_folders) and rule.pattern.fullmatch(path):
            return not rule.keeps
    return False


def stays_behind(path: Path) -> bool:
    """Is true of what holds credentials, history or another machine's programs."""
    if path.name in (".git", ".env", ".ssh", ".berth") or path.name.startswith(".env."):
        return True
    is_folder = path.is_dir() and not path.is_symlink()
    return is_folder and any((path / sign).exists() for sign in ("pyvenv.cfg", "conda-meta"))
