"""Rules for a renaming that is given name by name."""

import collections
import re
from collections.abc import Iterable, Mapping

from tensorkeep._rules import Rules

NUMBER = re.compile(r"([0-9]+)")
# A name that has had its rule starts with one of these, so that no later rule takes it again.
DONE, DROPPED = "\x01", "\x02"


def rules_for(names: Iterable[str], changes: Mapping[str, str | None]) -> Rules:
    """Renames `names` all at once, and drops those that become `None`.

    Each rule looks at every tensor, so names that differ only in their numbers share one.
    """
    families: dict[tuple[str, ...], list[str]] = collections.defaultdict(list)
    for name in names:
        families[tuple(NUMBER.split(name)[::2])].append(name)

    def marked(name: str) -> str:
        new = changes.get(name, name)
        return DROPPED + name if new is None else DONE + new

    rules, marks = Rules(), set()
    for texts, family in families.items():
        if not any(name in changes for name in family):
            continue
        example = max(family, key=lambda name: len(set(NUMBER.findall(name))))
        template = _template(example, marked(example))
        for name in family:
            marks.add(marked(name)[0])
            if _filled(template, NUMBER.findall(name)) != marked(name):
                rules = rules.rename(f"^{_literal(name)}$", marked(name).replace("$", "$$"))
        replacement = (f"${{{part + 1}}}" if isinstance(part, int) else part.replace("$", "$$") for part in template)
        rules = rules.rename(f"^{NUMBER.pattern.join(map(_literal, texts))}$", "".join(replacement))
    if DROPPED in marks:
        rules = rules.drop(f"{DROPPED}*")
    return rules.strip_prefix(DONE) if DONE in marks else rules


def _template(old: str, new: str) -> list[str | int]:
    """The parts of `new`, with the place among the numbers of `old` for each number that comes from there."""
    numbers = NUMBER.findall(old)
    return [numbers.index(part) if part in numbers else part for part in NUMBER.split(new)]


def _filled(template: list[str | int], numbers: list[str]) -> str:
    return "".join(numbers[part] if isinstance(part, int) else part for part in template)


def _literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
