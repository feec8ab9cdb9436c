"""Which words after a number leave its value as it is, so that a gold without them still fits."""

import re
from collections.abc import Sequence

from stratagem.verifiers.maths.numbers import NUMBER_WORDS

# As `units.read_quantity` spells them: in the singular, and in lower case from three letters on.
_WORDS = """
    inch foot yard mile acre hectare pound ounce ton tonne gallon gal quart pint cup tablespoon
    teaspoon tbsp tsp second minute hour day week month year yr decade century centurie am pm
    o'clock degree radian celsiu fahrenheit percent percentage point square cubic cc kph kmh rpm mpg
    knot atm psi torr mmhg bar dB AU amu ppm angstrom light parsec arcsec dyne dollar cent penny
    pennie pence euro eur gbp yen yuan rupee peso franc rouble won lira dong baht hryvnia
    unit item piece people person student children time way step case solution value term digit
    number a an the of in on at for per each every total altogether left remaining more fewer old
    long wide tall high deep away
"""
_METRIC = re.compile(
    r"(?:giga|mega|kilo|centi|milli|micro|nano)?(?:met(?:er|re)|gram|lit(?:er|re)|second|joule|watt"
    r"|newton|volt|amp(?:ere)?|ohm|hertz|pascal|kelvin|mole|coulomb|calorie|byte|bit)"
    r"|[kmcdnpμGMT]?(?:[mgsLNJWVACFΩ]|Hz|Pa|eV|Wh)|[kMGT]B"
    r"|[kmgtμ]?(?:hz|pa|ev|wh|mol|cal|pc|yr|erg|bp)"
)
# Counters and currencies of other languages, which a question need not name.
_FOREIGN = re.compile(
    r"[个個人名只本元円岁歳天日年次件台张枚개명원살]|[厘毫千]?[米克]|公[里斤]|小时|分钟|บาท|रुप.+"
)
# These are also thousands, millions and trillions.
_ONLY_WHERE_ASKED = {"K": "kelvin|temperature", "M": "molar|concentration", "T": "tesla|magnetic"}
_BASES = {2: "binary", 3: "ternary", 8: "octal", 16: "hex"}
_NAMES_A_THING = re.compile(r"(?i)\b(?!what|which|find|compute|calculate)[^\W\d]{4}")
_MATHS = re.compile(r"\$[^$\s][^$]*(?<!\s)\$(?!\d)")
_UPRIGHT = re.compile(r"\\(?:text|mathrm)\s*\{([^{}]*)")


def is_known_unit(unit: Sequence[str], written: str, question: str) -> bool:
    """Whether each word of `unit` is a known unit, or a word of the question.

    Where the question names nothing, as in `What is 4 + 5?`, a plural or a word of another script
    passes for the thing counted.
    """
    if re.match(r"¤.*\d\W*[mMKT]\W*$", written):
        return False
    prose = _MATHS.sub(lambda maths: " ".join(_UPRIGHT.findall(maths[0])), question)
    words = (word.removeprefix("per ") for word in unit)
    return all(_is_known(word, written, question, prose) for word in words)


def _is_known(word: str, written: str, question: str, prose: str) -> bool:
    if word.startswith("base "):
        base = int(word.removeprefix("base "))
        spelled = "|".join([str(base), *NUMBER_WORDS[base : base + 1]])
        asked = rf"(?i)(?:base\W*|_\W*)(?:{spelled})\b|{_BASES.get(base, '(?!)')}"
        return base == 10 or bool(re.search(asked, question))
    if word in _ONLY_WHERE_ASKED:
        return bool(re.search(rf"(?i:{_ONLY_WHERE_ASKED[word]})|(?<![^\W\d]){word}\b", prose))
    if word in _WORDS.split() or _METRIC.fullmatch(word) or _FOREIGN.fullmatch(word):
        return True
    if not _NAMES_A_THING.search(prose):
        is_plural = f"{word}s" in written.lower() and not word.endswith(("th", "quarter", "pair"))
        return is_plural or not word.isascii()
    if not word.isascii():  # Endings vary, and some scripts have no spaces.
        return word[: max(len(word) - 2, 2)].lower() in prose.lower()
    # Such as `18 reversed`, which a question may well have said too.
    if re.search(rf"\d\W*{re.escape(word)}(?<=[a-z]{{2}}[^e]ed)\W*$", written):
        return False
    stem = re.sub(r"(?<=\w{3})(?:ie|ve|e|y)$|(?<=\w{2})(?:ie|ve)$", "", word)
    ending = r"\w{0,3}" if len(word) > 2 else ""
    return bool(re.search(rf"(?i)(?<![^\W\d]){re.escape(stem)}{ending}\b", prose))
