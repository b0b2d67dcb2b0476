"""Has transformers and sentence-transformers compute what grain's pipelines must give.

    python spec/models/pipelines.py                        writes pipelines.json.gz, for the tiny models in families/
    python spec/models/pipelines.py FILE PHOTO SHORT LONG  writes the results of published models to FILE

SHORT and LONG are recordings at 16 kHz, of under and over 30 seconds. `scripts/grain spec/models/compare_pipelines.lua FILE`
then compares grain with FILE.
"""

import gzip
import json
import pathlib
import shutil
import sys
import tempfile

import numpy
import soundfile
import tokenizers as tk
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer

HERE = pathlib.Path(__file__).parent
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()
torch.set_grad_enabled(False)
torch.manual_seed(1)


# The peers. Each takes a folder or a name, an input and grain's options, and gives a result in grain's form.

def embedding(path, texts, normalize=False, batch_size=32, **options):
    model = SentenceTransformer(path)
    return model.encode(texts, normalize_embeddings=normalize, batch_size=batch_size, **options).tolist()


def classification(path, texts, top_k=5, pairs=None, **_):
    inputs = [dict(text=text, text_pair=pair) for text, pair in zip(texts, pairs)] if pairs else texts
    return hf.pipeline("text-classification", path)(inputs, top_k=top_k)


def reranking(path, query, pairs):
    return CrossEncoder(path).predict([(query, pair) for pair in pairs]).tolist()


def entities(path, texts):
    found = hf.pipeline("token-classification", path, aggregation_strategy="first")(texts)
    return [[dict(label=e["entity_group"], score=float(e["score"]), text=text[e["start"]:e["end"]],
                  first=len(text[:e["start"]].encode()) + 1) for e in row] for text, row in zip(texts, found)]


def answers(path, questions, context):
    """transformers 5 has no such pipeline, so this tries every span of every window that its tokenizer makes."""
    tokenizer, model = hf.AutoTokenizer.from_pretrained(path), hf.AutoModelForQuestionAnswering.from_pretrained(path)
    results, window = [], min(384, tokenizer.model_max_length)
    for question in questions:
        room, spans = window - len(tokenizer(question).input_ids) - 1, []
        windows = tokenizer(question, context, truncation="only_second", max_length=window, stride=min(128, room // 2),
                            return_overflowing_tokens=True, return_token_type_ids=True)
        for encoding in windows.encodings:
            types = dict(token_type_ids=torch.tensor([encoding.type_ids])) if model.config.model_type == "bert" else {}
            output = model(torch.tensor([encoding.ids]), **types)
            places = [0] + [i for i, sequence in enumerate(encoding.sequence_ids) if sequence == 1]
            starts, ends = (logits[0, places].softmax(0).tolist() for logits in output.values())
            spans += [(starts[i] * ends[j], encoding, places[i], places[j])
                      for i in range(1, len(places)) for j in range(i, min(i + 15, len(places)))]
        score, encoding, *tokens = max(spans, key=lambda span: span[0])
        first, last = (encoding.word_to_chars(encoding.word_ids[token], 1) for token in tokens)
        results.append(dict(score=score, text=context[first[0]:last[1]]))
    return results


def fill_mask(path, texts):
    return [[dict(label=c["token_str"], id=c["token"], score=c["score"]) for c in row]
            for row in hf.pipeline("fill-mask", path)(texts)]


def generated(kind, path, encode, inputs, options, continues=False):
    """The text of the new tokens. If they continue the prompt, it is what they add to the prompt's text."""
    tokenizer, model = hf.AutoTokenizer.from_pretrained(path), kind.from_pretrained(path, dtype=torch.float32)
    results, plain = [], dict(skip_special_tokens=True, clean_up_tokenization_spaces=False)
    for item in inputs:
        ids = torch.tensor([encode(tokenizer, item)])
        row = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)[0]
        text = tokenizer.decode(row if continues or model.config.is_encoder_decoder else row[ids.numel():], **plain)
        results.append(text[len(tokenizer.decode(ids[0], **plain)):] if continues else text)
    return results


def text_generation(path, texts, **options):
    return generated(hf.AutoModelForCausalLM, path, lambda tokenizer, text: tokenizer(text).input_ids, texts, options, True)


def chat(path, conversations, system=None, **options):
    def encode(tokenizer, turn):
        messages = [dict(role="user", content=turn)] if isinstance(turn, str) else turn
        opening = [dict(role="system", content=system)] if system else []
        return tokenizer.apply_chat_template(opening + messages, add_generation_prompt=True)["input_ids"]
    return generated(hf.AutoModelForCausalLM, path, encode, conversations, options)


def text_to_text(path, texts, **options):
    return generated(hf.AutoModelForSeq2SeqLM, path, lambda tokenizer, text: tokenizer(text).input_ids, texts, options)


def image_classification(path, image):
    picture = Image.open(image) if isinstance(image, str) else Image.fromarray(
        numpy.array(image["uint8"], "uint8").transpose(1, 2, 0))
    return hf.pipeline("image-classification", path)(picture)


def chirp(count):
    """A sound that swells and fades, which pipeline_cases.lua makes too."""
    time = numpy.arange(count)
    return numpy.sin(time * time / 30000) * numpy.sin(time / 1500)


def transcription(path, sound, timestamps=False, translate=False, **options):
    samples = soundfile.read(sound)[0] if isinstance(sound, str) else chirp(sound["chirp"])
    extractor, tokenizer = hf.AutoFeatureExtractor.from_pretrained(path), hf.AutoTokenizer.from_pretrained(path)
    is_long, model = len(samples) > extractor.n_samples, hf.WhisperForConditionalGeneration.from_pretrained(path)
    features = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt", return_attention_mask=True,
                         **dict(truncation=False, padding="longest") if is_long else {})
    options.update(task="translate" if translate else "transcribe")

    def words(ids):
        ids = [i for i in ids.tolist() if i < model.generation_config.no_timestamps_token_id]
        return tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    if not (timestamps or is_long):
        return words(model.generate(**features, force_unique_generate_call=True, **options)[0]).strip()
    segments = model.generate(**features, return_timestamps=True, return_segments=True, **options)["segments"][0]
    if not timestamps:
        return "".join(words(segment["tokens"]) for segment in segments).strip()
    duration = len(samples) / extractor.sampling_rate
    return [dict(start=float(s["start"]), stop=min(float(s["end"]), duration), text=words(s["tokens"]).strip())
            for s in segments if words(s["tokens"]).strip() and s["start"] < duration]


def case(name, peer, model, given, files=None, task=None, **options):
    """`files` are added to a copy of a tiny model. One that it has already is updated."""
    with tempfile.TemporaryDirectory() as folder:
        if files is not None:
            shutil.copytree(HERE / "families" / model, folder, dirs_exist_ok=True)
        for file, content in (files or {}).items():
            path = pathlib.Path(folder, file)
            path.parent.mkdir(exist_ok=True)
            if file.endswith(".safetensors"):
                save_file({key: torch.tensor(values) for key, values in content.items()}, path)
            else:
                path.write_text(json.dumps({**json.loads(path.read_text()), **content} if path.exists() else content))
        expected = peer(model if files is None else folder, given, **options)
    print(name, str(expected)[:150])
    return dict(name=name, model=model, files=files, task=task, input=given, options=options, expected=expected)


# The tiny models have 20 tokens, or for Whisper 31.

WORDS = "[PAD] [UNK] [SEP] [CLS] [MASK] a the cat dog sat on mat ##s big who . ? user assistant system".split()
TEMPLATE = ("{% for m in messages %}{{ m.role }} {{ m.content }} [SEP] {% endfor %}"
            "{% if add_generation_prompt %}assistant {% endif %}")
TEXTS = ["The cat sat.", "A big dog sat on the mats.", "Who?", "Dogs sat on cats"]


def tokenizer_files(single=None, pair=None, words=WORDS, **config):
    tokenizer = tk.Tokenizer(tk.models.WordPiece({word: i for i, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = tk.normalizers.Lowercase(), tk.pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = tk.decoders.WordPiece(cleanup=False)
    tokenizer.add_special_tokens([word for word in words if word.startswith("[")])
    if single:
        tokenizer.post_processor = tk.processors.TemplateProcessing(single, pair, [("[CLS]", 3), ("[SEP]", 2)])
    config.update(tokenizer_class="PreTrainedTokenizerFast", pad_token="[PAD]", unk_token="[UNK]", mask_token="[MASK]")
    return {"tokenizer.json": json.loads(tokenizer.to_str()), "tokenizer_config.json": config}


def sentence_files(pooling, *classes, **more):
    names = ["Transformer", "Pooling", *classes]
    return {"modules.json": [dict(idx=i, name=str(i), path=f"{i}_{name}" if i else "",
                                  type="sentence_transformers.models." + name) for i, name in enumerate(names)],
            "1_Pooling/config.json": dict(word_embedding_dimension=8, **pooling),
            "sentence_bert_config.json": dict(max_seq_length=8, do_lower_case=False), **more}


def as_saved_today(folder, _):
    """The files of the modules again, in the form that the installed sentence-transformers writes."""
    with tempfile.TemporaryDirectory() as saved:
        SentenceTransformer(folder).save(saved)
        return {str(path.relative_to(saved)): json.loads(path.read_text()) for path in pathlib.Path(saved).rglob("*.json")
                if path.parent.name[0].isdigit() or "sentence" in path.name or path.name == "modules.json"}


def tiny_cases():
    bert = tokenizer_files("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", model_max_length=14, sep_token="[SEP]",
                           model_input_names=["input_ids", "token_type_ids", "attention_mask"])
    t5, plain, chatty = tokenizer_files("$A [SEP]"), tokenizer_files(), tokenizer_files(chat_template=TEMPLATE)
    every_mode = {f"pooling_mode_{mode}": True for mode in
                  "cls_token max_tokens mean_tokens mean_sqrt_len_tokens weightedmean_tokens lasttoken".split()}
    dense = {"2_Dense/config.json": dict(in_features=8, out_features=3, bias=True,
                                         activation_function="torch.nn.modules.activation.Tanh"),
             "2_Dense/model.safetensors": {"linear.weight": torch.randn(3, 8).tolist(), "linear.bias": [0.5, 0.0, -0.5]}}
    prompts = {"config_sentence_transformers.json": dict(prompts=dict(query="who ? ", document="the "),
                                                         default_prompt_name="document")}
    mean = dict(pooling_mode_mean_tokens=True)
    tags = {"config.json": dict(id2label={"0": "I-PET", "1": "B-PET", "2": "O"})}
    pixels = {"preprocessor_config.json": dict(image_processor_type="ViTImageProcessor", size=dict(height=8, width=8))}
    spoken = WORDS[5:17] + [f"[{name}]" for name in "PAD START EN FR TRANSLATE MASK UNK NOTIMES".split()]
    sound = {**tokenizer_files(words=spoken), "preprocessor_config.json": dict(
        feature_extractor_type="WhisperFeatureExtractor", feature_size=4, sampling_rate=16000, n_fft=400, hop_length=800,
        chunk_length=1)}
    talk = [dict(role="user", content="who sat ?"), dict(role="assistant", content="a cat"), dict(role="user", content="on ?")]
    few, full = dict(max_new_tokens=6), {**bert, **sentence_files(mean, "Dense", "Normalize", **dense)}
    saved = case("", as_saved_today, "bert", None, full)["expected"]
    return [
        case("mean pooling", embedding, "bert", TEXTS, {**bert, **sentence_files(mean, "Normalize")}, batch_size=3),
        case("every pooling", embedding, "bert", TEXTS, {**bert, **sentence_files(every_mode)}),
        case("Dense", embedding, "bert", TEXTS, full),
        case("newer files", embedding, "bert", TEXTS, {**full, **saved}),
        case("the default prompt", embedding, "bert", TEXTS, {**bert, **sentence_files(mean, **prompts)}),
        case("a prompt that is not pooled", embedding, "bert", TEXTS,
             {**bert, **sentence_files(dict(mean, include_prompt=False), **prompts)}, prompt_name="query"),
        case("a plain encoder", embedding, "bert", TEXTS, bert, normalize=True, truncate_dim=5),
        case("T5's encoder", embedding, "t5-encoder", TEXTS, {**t5, **sentence_files(mean)}),
        case("a decoder's last token", embedding, "llama", TEXTS, plain, "embedding"),
        case("classes", classification, "bert-classes", TEXTS, bert, batch_size=3),
        case("classes of pairs", classification, "bert-classes", TEXTS[:2], bert, pairs=["a dog", "who"], top_k=2),
        case("several labels", classification, "xlm-roberta-multilabel", TEXTS, t5),
        case("a decoder's classes", classification, "gpt2-classes", TEXTS, plain),
        case("a cross-encoder", reranking, "bert-regression", "who sat?", {**bert, "config.json": dict(
            sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")}, pairs=TEXTS),
        case("entities", entities, "bert-tokens", TEXTS, {**bert, **tags}),
        case("answers", answers, "bert-answers", ["Who sat?", "A cat"], bert, context=" ".join(TEXTS)),
        case("masks", fill_mask, "bert-masked", ["The [MASK] sat.", "[MASK] big dogs sat on a mat"], bert),
        case("continuations", text_generation, "llama", TEXTS, plain, **few),
        case("chats", chat, "llama-yarn", ["Who sat?", talk], chatty, system="big", **few),
        case("text to text", text_to_text, "t5-gated", TEXTS, t5, **few),
        case("beams", text_to_text, "t5-gated", TEXTS, t5, num_beams=3, **few),
        case("an image", image_classification, "vit-classes", dict(uint8=torch.randint(256, (3, 8, 8)).tolist()), pixels),
        case("a short recording", transcription, "whisper", dict(chirp=9000), sound, language="fr"),
        case("a long recording", transcription, "whisper", dict(chirp=40000), sound, timestamps=True),
    ]


def published_cases(photo, short, long):
    texts = ["Angela Merkel met Emmanuel Macron in Zürich, near the UNESCO office.", " A dull, joyless film. ", "",
             "The lighthouse keeper of Ouessant climbed the stairs every night. " * 30]
    story = texts[3] * 2 + "He was called Yann Kermarrec, and he retired in 1993."
    few, smol, whisper = dict(max_new_tokens=30), "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
    return [
        case("embedding", embedding, "sentence-transformers/all-MiniLM-L6-v2", texts),
        case("classes", classification, "distilbert/distilbert-base-uncased-finetuned-sst-2-english", texts),
        case("a cross-encoder", reranking, "cross-encoder/ms-marco-MiniLM-L6-v2", "Who met Macron?", pairs=texts[:2] + [story]),
        case("entities", entities, "dslim/bert-base-NER", texts[:2]),
        case("answers", answers, "distilbert/distilbert-base-cased-distilled-squad",
             ["What was the keeper called?", "When did he retire?"], context=story),
        case("masks", fill_mask, "FacebookAI/roberta-base", ["Paris is the <mask> of France.", "<mask> is red."]),
        case("continuations", text_generation, "distilbert/distilgpt2", ["Once upon a time", texts[0]], **few),
        case("chats", chat, smol, ["What is the capital of Peru?", "Name three birds."], system="Be brief.", **few),
        case("text to text", text_to_text, "google/flan-t5-small", ["Translate to German: " + t for t in texts[:2]], **few),
        case("an image", image_classification, "google/vit-base-patch16-224", photo),
        case("a short recording", transcription, whisper, short),
        case("its timestamps", transcription, whisper, short, timestamps=True),
        case("a long recording", transcription, whisper, long),
        case("its timestamps", transcription, whisper, long, timestamps=True),
    ]


if len(sys.argv) == 1:
    (HERE / "pipelines.json.gz").write_bytes(gzip.compress(json.dumps(tiny_cases()).encode(), mtime=0))
else:
    pathlib.Path(sys.argv[1]).write_text(json.dumps(published_cases(*sys.argv[2:])))
