"""Has transformers compute what grain's model families must give.

    python spec/models/families.py                 writes the tiny random models in families/, and their results
    python spec/models/families.py FILE            writes the results of published models to FILE
    python spec/models/families.py FILE FOLDER     checks the models that grain saved in FOLDER against FILE
"""

import pathlib
import shutil
import sys

import torch
import transformers as hf
from safetensors.torch import load_file, save_file

FOLDER = pathlib.Path(__file__).parent / "families"
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()
torch.set_grad_enabled(False)

NO_DROPOUT = dict(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
BERT = dict(vocab_size=20, hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=12,
            max_position_embeddings=14, **NO_DROPOUT)
DISTIL = dict(vocab_size=20, dim=8, n_layers=1, n_heads=2, hidden_dim=12, max_position_embeddings=14)
LLAMA = dict(vocab_size=20, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=1,
             intermediate_size=8, max_position_embeddings=32, pad_token_id=0, eos_token_id=2)
GPT2 = dict(vocab_size=20, n_embd=8, n_layer=2, n_head=2, n_positions=32, bos_token_id=2, eos_token_id=2, pad_token_id=0)
T5 = dict(vocab_size=20, d_model=8, d_kv=3, d_ff=12, num_layers=2, num_decoder_layers=1, num_heads=2,
          relative_attention_num_buckets=8, relative_attention_max_distance=7, decoder_start_token_id=0)
VIT = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=12, image_size=8, patch_size=4)
WHISPER = dict(vocab_size=31, num_mel_bins=4, d_model=8, encoder_layers=1, decoder_layers=2, encoder_attention_heads=2,
               decoder_attention_heads=2, encoder_ffn_dim=12, decoder_ffn_dim=12, max_source_positions=10,
               max_target_positions=16, pad_token_id=12, bos_token_id=12, eos_token_id=12, decoder_start_token_id=13,
               begin_suppress_tokens=[12], tie_word_embeddings=False)
WHISPER_TOKENS = dict(lang_to_id={"<|en|>": 14, "<|fr|>": 15}, task_to_id=dict(translate=16, transcribe=17),
                      no_timestamps_token_id=19, is_multilingual=True, max_length=16, max_initial_timestamp_index=2,
                      suppress_tokens=[3, 13, 14, 15, 16, 17, 18])


def scaled(rope_type, **settings):
    parameters = dict(rope_type=rope_type, rope_theta=100.0, **settings)
    return hf.LlamaForCausalLM, {**LLAMA, "num_hidden_layers": 1, "rope_parameters": parameters}


TINY = {
    "bert": (hf.BertModel, BERT),
    "bert-masked": (hf.BertForMaskedLM, BERT),
    "bert-classes": (hf.BertForSequenceClassification, dict(BERT, num_labels=3)),
    "bert-regression": (hf.BertForSequenceClassification, dict(BERT, num_labels=1, hidden_act="relu")),
    "bert-tokens": (hf.BertForTokenClassification, dict(BERT, num_labels=3)),
    "bert-answers": (hf.BertForQuestionAnswering, BERT),
    "roberta-masked": (hf.RobertaForMaskedLM, dict(BERT, tie_word_embeddings=False)),
    "xlm-roberta-multilabel": (hf.XLMRobertaForSequenceClassification,
                               dict(BERT, num_labels=3, problem_type="multi_label_classification")),
    "distilbert-masked": (hf.DistilBertForMaskedLM, DISTIL),
    "distilbert-classes": (hf.DistilBertForSequenceClassification, DISTIL),
    "llama": (hf.LlamaForCausalLM, dict(LLAMA, tie_word_embeddings=True)),
    "llama-classes": (hf.LlamaForSequenceClassification, dict(LLAMA, attention_bias=True, mlp_bias=True, head_dim=4)),
    "llama-linear": scaled("linear", factor=3.0),
    "llama-dynamic": (hf.LlamaForCausalLM, {**scaled("dynamic", factor=3.0)[1], "max_position_embeddings": 6}),
    "llama-yarn": scaled("yarn", factor=4.0, original_max_position_embeddings=8, beta_fast=1.0, beta_slow=0.1),
    "llama-longrope": scaled("longrope", original_max_position_embeddings=6, short_factor=[1.0, 1.5, 2.0, 2.5],
                             long_factor=[2.0, 3.0, 4.0, 5.0]),
    "llama-3": scaled("llama3", factor=4.0, low_freq_factor=0.2, high_freq_factor=1.0, original_max_position_embeddings=8),
    "mistral": (hf.MistralForCausalLM, dict(LLAMA, sliding_window=3)),
    "qwen2": (hf.Qwen2ForCausalLM, dict(LLAMA, use_sliding_window=True, sliding_window=4, max_window_layers=1)),
    "qwen3": (hf.Qwen3ForCausalLM, dict(LLAMA, head_dim=4)),
    "gpt2-untied": (hf.GPT2LMHeadModel, dict(GPT2, tie_word_embeddings=False, activation_function="relu",
                                             scale_attn_by_inverse_layer_idx=True)),
    "gpt2-classes": (hf.GPT2ForSequenceClassification, GPT2),
    "t5": (hf.T5ForConditionalGeneration, T5),
    "t5-gated": (hf.T5ForConditionalGeneration, dict(T5, feed_forward_proj="gated-gelu", tie_word_embeddings=False)),
    "mt5": (hf.MT5ForConditionalGeneration, T5),
    "t5-encoder": (hf.T5EncoderModel, T5),
    "vit": (hf.ViTModel, dict(VIT, qkv_bias=False)),
    "vit-classes": (hf.ViTForImageClassification, dict(VIT, num_labels=3)),
    "whisper": (hf.WhisperForConditionalGeneration, WHISPER),
}

PUBLISHED = {
    "sentence-transformers/all-MiniLM-L6-v2": hf.BertModel,
    "google-bert/bert-base-uncased": hf.BertForMaskedLM,
    "FacebookAI/roberta-base": hf.RobertaForMaskedLM,
    "distilbert/distilbert-base-cased-distilled-squad": hf.DistilBertForQuestionAnswering,
    "HuggingFaceTB/SmolLM2-135M-Instruct": hf.LlamaForCausalLM,
    "google-t5/t5-small": hf.T5ForConditionalGeneration,
    "google/flan-t5-small": hf.T5ForConditionalGeneration,
    "google/vit-base-patch16-224": hf.ViTForImageClassification,
    "microsoft/resnet-50": hf.ResNetForImageClassification,
    "openai/whisper-tiny": hf.WhisperForConditionalGeneration,
}
TEXTS = ["translate English to German: " + "The old lighthouse keeper climbed the stairs every night. " * 12,
         "translate English to German: Where is the station?", "The capital of France is"]
SEARCHES = {
    "greedy": {},
    "penalised": dict(repetition_penalty=1.5, no_repeat_ngram_size=2, min_new_tokens=3),
    "beams": dict(num_beams=3),
    "short_beams": dict(num_beams=2, length_penalty=0.3, early_stopping=True),
}
ONE_WINDOW = dict(task="transcribe", force_unique_generate_call=True)
TRAINED = ["bert-classes", "llama"]
NAMES = dict(mask="attention_mask", type_ids="token_type_ids", decoder_ids="decoder_input_ids")


def inputs_for(model, name):
    """A padded batch, under grain's names."""
    config = model.config
    if config.model_type in ("vit", "resnet"):
        size = getattr(config, "image_size", 224)
        return dict(input=torch.randn(2, 3, size, size))
    given = dict(decoder_ids=torch.randint(3, 12, (3, 9))) if model.can_generate() and config.is_encoder_decoder else {}
    if config.model_type == "whisper":
        return dict(given, input=torch.randn(3, config.num_mel_bins, 2 * config.max_source_positions))
    if name in PUBLISHED:
        batch = hf.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, padding_side="right", return_tensors="pt")
        return dict(given, input=batch["input_ids"], mask=batch["attention_mask"])
    mask = (torch.arange(10) < torch.tensor([[10], [4], [7]])).long()
    given.update(input=torch.randint(3, 20, (3, 10)).masked_fill(mask == 0, config.pad_token_id), mask=mask)
    return dict(given, type_ids=torch.randint(0, 2, (3, 10))) if config.model_type == "bert" else given


def labels_for(model, given, output):
    kind = type(model).__name__
    if "QuestionAnswering" in kind:
        return torch.tensor([[1, 3], [0, 2], [2, 1000]])
    if output.ndim == 2:
        if model.config.problem_type == "multi_label_classification":
            return torch.rand_like(output).round()
        return torch.randn(len(output)) if output.shape[1] == 1 else torch.randint(0, output.shape[1], (len(output),))
    labels = torch.randint(0, output.shape[2], output.shape[:2])
    labels[:, 2] = -100
    return labels if "decoder_ids" in given else labels.masked_fill(given["mask"] == 0, -100)


def call(model, given, **more):
    return model(given["input"], **{NAMES[key]: x for key, x in given.items() if key in NAMES}, **more)


def output_of(model, given):
    result = call(model, given)
    if "start_logits" in result:
        return torch.stack([result.start_logits, result.end_logits], 2)
    return result.logits if "logits" in result else result.last_hidden_state


def loss_of(model, given):
    labels = given["labels"]
    if "QuestionAnswering" in type(model).__name__:
        return call(model, given, start_positions=labels[:, 0], end_positions=labels[:, 1]).loss
    return call(model, {key: x for key, x in given.items() if key != "decoder_ids"}, labels=labels).loss


def generated(model, given, options):
    """The new tokens of each row, on its own, with -1 after its end."""
    rows, options = [], dict(options, **ONE_WINDOW) if model.config.model_type == "whisper" else options
    for i, row in enumerate(given["input"]):
        row = row[given["mask"][i] == 1] if "mask" in given else row
        mask = torch.ones(1, row.shape[-1], dtype=torch.long)
        result = model.generate(row[None], attention_mask=mask, max_new_tokens=11, do_sample=False,
                                return_dict_in_generate=True, **options).sequences[0]
        rows.append(result if model.config.is_encoder_decoder else result[len(row):])
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)


def results_of(model, name):
    given = inputs_for(model, name)
    results = dict(given, output=output_of(model, given))
    if not type(model).__name__.endswith("Model") or "LMHead" in type(model).__name__:
        results["labels"] = labels_for(model, given, results["output"])
        results["loss"] = loss_of(model, results)
    # These two scalings depend on the longest row of the batch.
    if model.can_generate() and name not in ("llama-dynamic", "llama-longrope"):
        for search, options in SEARCHES.items() if name in TINY else [("greedy", {})]:
            results[search] = generated(model, given, options)
    if name == "whisper":
        results["long"] = torch.randn(1, 4, 73) * 3
        mask = torch.ones(1, 73, dtype=torch.long)
        results["long_ids"] = model.generate(results["long"], attention_mask=mask, return_timestamps=True, task="transcribe")
    if name in TRAINED:
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=0.003), []
        with torch.enable_grad():
            for _ in range(20):
                optimizer.zero_grad()
                losses.append(loss_of(model.train(), results))
                losses[-1].backward()
                optimizer.step()
        results["losses"] = torch.stack(losses)
    return {f"{name}:{key}": x.detach().clone().contiguous() for key, x in results.items()}


def tiny_model(name):
    kind, settings = TINY[name]
    model = kind(kind.config_class(**settings)).eval()
    for parameter in model.parameters():  # large weights make every part matter, and the tokens vary
        parameter += torch.randn_like(parameter) * (0.5 if parameter.ndim > 1 else 0.1)
    if name == "whisper":
        model.generation_config = hf.GenerationConfig(**WHISPER_TOKENS, **{
            key: value for key, value in WHISPER.items() if "token" in key})
    model.save_pretrained(FOLDER / name)
    return kind.from_pretrained(FOLDER / name)


def check_saved(expected, folder):
    for name, kind in {**{name: kind for name, (kind, _) in TINY.items()}, **PUBLISHED}.items():
        if f"{name}:output" in expected and (folder / name).exists():
            model, report = kind.from_pretrained(folder / name, output_loading_info=True)
            given = {key.split(":")[1]: x for key, x in expected.items() if key.startswith(name + ":")}
            gap = (output_of(model, given) - given["output"]).abs().max().item()
            print(f"transformers loads grain's {name}, with a gap of {gap:.1e}")
            assert gap < 1e-5 and not report["unexpected_keys"] and not report["missing_keys"], report


if len(sys.argv) == 3:
    check_saved(load_file(sys.argv[1]), pathlib.Path(sys.argv[2]))
else:
    everything = {}
    if len(sys.argv) == 1:
        shutil.rmtree(FOLDER, ignore_errors=True)
    for model_name in TINY if len(sys.argv) == 1 else PUBLISHED:
        torch.manual_seed(1)
        if model_name in TINY:
            made = tiny_model(model_name)
        else:
            made = PUBLISHED[model_name].from_pretrained(model_name, dtype=torch.float32)
        everything.update(results_of(made, model_name))
    save_file(everything, sys.argv[1] if len(sys.argv) == 2 else FOLDER / "expected.safetensors")
