"""Tiny tokenizers that the tokenizers package trains, and variants of them that use every component."""

import io
import json
import tempfile

import sentencepiece
from cases import SENTENCES
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import decoders as D
from tokenizers import normalizers as N
from tokenizers import pre_tokenizers as P
from tokenizers import processors as T

CORPUS = SENTENCES + SENTENCES[:5] * 2
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def trained(model, trainer, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def template(tokenizer, single, pair):
    names = {word.split(":")[0] for word in pair.split() if word[0] != "$"}
    tokenizer.post_processor = T.TemplateProcessing(single, pair, [(name, tokenizer.token_to_id(name)) for name in names])
    return tokenizer


def bpe_trainer(size, special, **options):
    return trainers.BpeTrainer(vocab_size=size, special_tokens=special, show_progress=False, **options)


def llama2():
    """The whole text is one word, and what the vocabulary lacks falls back to bytes."""
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    trainer = bpe_trainer(480, ["<unk>", "<s>", "</s>"] + BYTES, limit_alphabet=80)
    document = json.loads(trained(model, trainer, pre_tokenizer=P.Metaspace()).to_str())
    document.update(added_tokens=document["added_tokens"][:3], pre_tokenizer=None)
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.normalizer = N.Sequence([N.Prepend("▁"), N.Replace(" ", "▁")])
    tokenizer.decoder = D.Sequence([D.Replace("▁", " "), D.ByteFallback(), D.Fuse(), D.Strip(" ", 1, 0)])
    return template(tokenizer, "<s> $A", "<s> $A <s>:1 $B:1")


def byte_level(digits, special, model, **parts):
    words = P.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
    steps = P.Sequence([words, P.ByteLevel(add_prefix_space=False, use_regex=False)])
    trainer = bpe_trainer(420, [], initial_alphabet=P.ByteLevel.alphabet())
    tokenizer = trained(model, trainer, pre_tokenizer=steps, decoder=D.ByteLevel(), **parts)
    tokenizer.add_special_tokens(special)
    return tokenizer


def llama3():
    special = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    tokenizer = byte_level(r"\p{N}{1,3}", special, models.BPE(ignore_merges=True))
    template(tokenizer, "<|begin_of_text|> $A", "<|begin_of_text|> $A <|begin_of_text|>:1 $B:1")
    document = json.loads(tokenizer.to_str())
    del document["model"]["merges"][-40:]  # so that only ignore_merges reaches some tokens
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.post_processor = T.Sequence([T.ByteLevel(trim_offsets=False), tokenizer.post_processor])
    return tokenizer


def qwen():
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|user|>", "<|assistant|>", "<|system|>"]
    tokenizer = byte_level(r"\p{N}", special, models.BPE(), normalizer=N.NFC(), post_processor=T.ByteLevel(trim_offsets=False))
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "</think>", "<tool_call>")])
    return tokenizer


def bert():
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = trainers.WordPieceTrainer(vocab_size=420, special_tokens=special, limit_alphabet=140, show_progress=False)
    parts = dict(normalizer=N.BertNormalizer(), pre_tokenizer=P.BertPreTokenizer(), decoder=D.WordPiece())
    return template(trained(models.WordPiece(), trainer, **parts), "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")


def character_map():
    """SentencePiece compiles a few rules: ones that replace, lengthen, shorten and delete."""
    rules = {"\n": " ", "\t": " ", "\u3000": " ", "ﬁ": "fi", "™": "TM", "…": "...", "e\u0301": "é", "\x01": "", "\x7f": ""}
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as file:
        for pair in rules.items():
            print(*(" ".join(f"{ord(c):X}" for c in side) for side in pair), sep="\t", file=file, flush=True)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a b"]), model_writer=model, model_type="char", normalization_rule_tsv=file.name, minloglevel=2
        )
    return sentencepiece_model_pb2.ModelProto.FromString(model.getvalue()).normalizer_spec.precompiled_charsmap


def t5():
    trainer = trainers.UnigramTrainer(vocab_size=330, special_tokens=["<pad>", "</s>", "<unk>"], unk_token="<unk>", show_progress=False)
    normalizer = N.Sequence([N.Precompiled(character_map()), N.Replace(Regex(" {2,}"), " ")])
    tokenizer = trained(models.Unigram(), trainer, normalizer=normalizer, pre_tokenizer=P.Metaspace(), decoder=D.Metaspace())
    return template(tokenizer, "$A </s>", "$A </s> $B </s>")


def affixed():
    """BPE on characters, with marks for the inside and the end of a word."""
    marks = dict(continuing_subword_prefix="##", end_of_word_suffix="</w>")
    trainer = bpe_trainer(300, ["<unk>"], limit_alphabet=50, **marks)
    return trained(models.BPE(unk_token="<unk>", **marks), trainer, pre_tokenizer=P.Whitespace(), decoder=D.BPEDecoder())


def words():
    trainer = trainers.WordLevelTrainer(vocab_size=60, special_tokens=["<unk>"], show_progress=False)
    return trained(models.WordLevel(unk_token="<unk>"), trainer, pre_tokenizer=P.WhitespaceSplit())


TRAINED = [llama2, llama3, qwen, bert, t5, affixed, words]


def variants():
    """Each is a name, a trained tokenizer's name, and the parts of its tokenizer.json that are replaced."""

    def variant(name, base, **parts):
        states = {key: part if isinstance(part, (list, dict)) or part is None else json.loads(part.__getstate__()) for key, part in parts.items()}
        return name, base, states

    for part in N.NFD(), N.NFC(), N.NFKD(), N.NFKC(), N.Lowercase(), N.StripAccents(), N.Nmt(), N.Strip(), N.Strip(False, True):
        yield variant(repr(part), "qwen", normalizer=part)
    for part in N.BertNormalizer(False, False, True, False), N.Replace(Regex(r"(?<=a)|\d+|^\h"), "#"), N.Replace("e", ""):
        yield variant(repr(part), "qwen", normalizer=part)
    yield variant("ByteLevel as a normalizer", "llama3", normalizer=N.ByteLevel(), pre_tokenizer=None)

    # With a model of whole words, the offsets show exactly where the text was split.
    splits = [P.Whitespace(), P.Digits(), P.Digits(True), P.CharDelimiterSplit("e"), P.FixedLength(3), P.UnicodeScripts()]
    splits += [P.Split(Regex(r" ?[^(\s|[.,!?…。])]+|\p{Han}{,2}"), "isolated"), P.Split(Regex(r"\p{Hiragana}+|e*"), "contiguous")]
    for behavior in "removed", "isolated", "contiguous", "merged_with_previous", "merged_with_next":
        splits += [P.Punctuation(behavior), P.Split(" ", behavior, invert=True)]
    for part in splits:
        yield variant(repr(part), "words", pre_tokenizer=part)
    for scheme in "first", "never":
        part = P.Metaspace(prepend_scheme=scheme, split=False)
        yield variant(repr(part), "llama2", normalizer=None, pre_tokenizer=part, decoder=D.Metaspace(prepend_scheme=scheme))

    yield variant("BertProcessing", "bert", post_processor=T.BertProcessing(("[SEP]", 3), ("[CLS]", 2)), decoder=D.WordPiece(cleanup=False))
    yield variant("CTC", "bert", decoder=D.CTC("[UNK]", "e"))
    yield variant("Replace as a decoder", "t5", decoder=D.Sequence([D.Replace(Regex("▁|e+"), "_"), D.Strip("_", 2, 0)]))
    yield variant("fused unknowns", "affixed", model={"fuse_unk": True})
    yield variant("no unknown token", "affixed", model={"unk_token": None})
    yield variant("short words", "bert", model={"max_input_chars_per_word": 4})
    yield variant("Unigram with bytes", "t5", model={"byte_fallback": True, "vocab": [[name, -20.0] for name in BYTES]}, decoder=D.ByteFallback())

    def added(*rows):
        flags = "single_word", "lstrip", "rstrip", "normalized", "special"
        return [{"content": text, **{flag: flag in chosen for flag in flags}} for text, *chosen in rows]

    tokens = added(("<l>", "lstrip", "special"), ("<r>", "rstrip"), ("<b>", "lstrip", "rstrip", "normalized"), ("dog", "single_word"))
    tokens += added(("ANG", "normalized"), ("<l>x",), ("lazy", "single_word", "normalized", "special"))
    yield variant("added tokens", "qwen", added_tokens=tokens, normalizer=N.Lowercase())
    roberta = T.RobertaProcessing(("!", 0), ("#", 2), add_prefix_space=True)
    yield variant("RobertaProcessing", "qwen", added_tokens=tokens[:4], normalizer=None, pre_tokenizer=P.ByteLevel(), post_processor=roberta)
    yield variant("trimmed offsets", "qwen", post_processor={"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True})
    yield variant("normalized added tokens", "llama2", added_tokens=tokens[2:5])


def changed(text, changes):
    """Applies a variant to a tokenizer.json, as support.lua does. It gives the added tokens their ids."""
    document = json.loads(text)
    size = Tokenizer.from_str(text).get_vocab_size()
    for key, part in changes.items():
        if key == "added_tokens":
            changes[key] = [{**token, "id": size + i} for i, token in enumerate(part)]
            document[key] += changes[key]
        elif key == "model":
            document[key].update({name: document[key][name] + value if name == "vocab" else value for name, value in part.items()})
        else:
            document[key] = part
    return Tokenizer.from_str(json.dumps(document))
