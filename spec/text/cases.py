"""Varied strings, and what the tokenizers package makes of them. support.lua holds grain to such cases."""

import itertools
import random
import re
import unicodedata

SENTENCES = [
    "The quick brown fox doesn't jump over the lazy dog, and we'll see why they've stopped.",
    "It's 3:45 p.m. on 2024-01-15; I'M paying $1,234.56 (about 1089 €) for 17% more!",
    "for (int i = 0; i < n; ++i) {\n\ttotal += x[i] * 0.5f;  // sum\r\n}\n\n",
    "def area(r):\n    return 3.14159 * r ** 2\n        # do not round . Is it ok ?",
    "See https://example.org/a_b?q=1&r=%20#top or write to some.one@example.org...",
    "Voilà, l'été où Zoë a mangé des crème brûlées. Straße, İstanbul, ÅNGSTRÖM, ǅungla.",
    "Съешь ещё этих мягких булок. ΟΔΥΣΣΕΥΣ έφτασε. שָׁלוֹם עולם، مَرْحَبًا بالعالم ١٢٣",
    "今日は良い天気ですね。カタカナーとﾊﾝｶｸｶﾞﾅ、我们去公园吧！한국어 문장도 있다.",
    "नमस्ते दुनिया, क्षत्रिय। สวัสดีครับ น้ำ Tiếng Việt rất đẹp.",
    "ﬁne ＦＵＬＬ　ｗｉｄｔｈ x² ½ ™ ㍿ Ⅻ ① “quoted” — dash… ▁under ##hash Ġ </w>",
    "🙂 👩‍👩‍👧 🇫🇷 👍🏽 ❤️ 🦉🫠 𝔘𝔫𝔦 𠜎",
]
SPACES = [" "] * 12 + ["", "", "  ", "   ", "\n", "\n\n", "\t", "\r\n", " \n ", "\u00a0", "\u2003", "\u3000", "\u0085"]
ODD = "\0\x01\x0b\x1c\x7f\u00ad\u180e\u200b\u200d\u2028\ufeff\ufffd\ue000\u0301\u0308\u0323\u0327\u1100\u1161\u11a8"


def is_settled(character):
    """The package's parts follow Unicode 8 to 17, and disagree on what has been added or changed in that time."""
    old = unicodedata.ucd_3_2_0.category(character)
    return old not in ("Cn", "Cs", "Co") and old == unicodedata.category(character)


SETTLED = [c for c in map(chr, itertools.chain(range(0x3500), range(0xA000, 0xAD00), range(0xF900, 0x1E000))) if is_settled(c)]


def strings(count, added, seed):
    """The sentences, and then mixtures of their parts, white space, added tokens and any characters."""
    rng = random.Random(seed)

    def part():
        sentence, kind = rng.choice(SENTENCES), rng.random()
        start = rng.randrange(len(sentence))
        if kind < 0.35:
            return rng.choice(sentence.split(" "))
        if kind < 0.55:
            return rng.choice([str, str, str.upper, str.title])(sentence[start : start + rng.randrange(1, 30)])
        if kind < 0.60:
            return unicodedata.normalize("NFD", sentence[start : start + 10])
        if kind < 0.70 and added:
            token = rng.choice(added)
            return rng.choice([token, token, token, token[:-1], token.upper()])
        if kind < 0.78:
            return "".join(rng.choices(ODD + "aeZ", k=rng.randrange(1, 4)))
        if kind < 0.90:
            start = rng.randrange(len(SETTLED))
            return "".join(rng.choices(SETTLED[start : start + 60], k=rng.randrange(1, 6)))
        if kind < 0.97:
            return "".join(chr(rng.randrange(33, 127)) for _ in range(rng.randrange(1, 8)))
        return sentence[start] * rng.choice([2, 3, 7, 20, 101])

    def mixture():
        parts = [rng.choice(SPACES) + part() for _ in range(rng.randrange(1, 9))]
        return "".join(parts)[rng.randrange(2) :] + rng.choice(["", "", "", " ", "\n", "  "])

    fixed = ["", " "] + SENTENCES
    return fixed[: count // 2] + [mixture() for _ in range(count - min(len(fixed), count // 2))]


def case(tokenizer, text, pair=None, max_length=None):
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length) if max_length else tokenizer.no_truncation()
    encoding = tokenizer.encode(text, pair)
    places = [[0, *itertools.accumulate(len(c.encode()) for c in one)] for one in (text, pair or "")]
    offsets = [0 if which is None else places[which][at] for which, both in zip(encoding.sequence_ids, encoding.offsets) for at in both]
    decoded, plain = (tokenizer.decode(encoding.ids, skip_special_tokens=skip) for skip in (False, True))
    plain = re.sub(r"<\|\d+\.\d+\|>", "", plain)  # Whisper's timestamps, which transformers removes too
    if max_length and "\ufffd" in decoded:  # a cut character makes the package replace its whole run of byte tokens
        decoded = plain = None
    return {
        "text": text,
        "pair": pair,
        "max_length": max_length,
        "ids": encoding.ids,
        "type_ids": encoding.type_ids,
        "offsets": offsets,
        "decoded": decoded,
        "plain": plain,
    }


def cases(tokenizer, count, seed):
    """Every fifth is a pair, and every other one of those is truncated."""
    texts = strings(count, [token.content for token in tokenizer.get_added_tokens_decoder().values()], seed)
    return [
        case(tokenizer, text, texts[i - 1], 8 + i % 23 if i % 10 == 9 else None) if i % 5 == 4 else case(tokenizer, text)
        for i, text in enumerate(texts)
    ]
