"""Writes SmolLM2 as llama.cpp's files: f16 with the gguf package, and the rest with llama.cpp's quantiser.

Usage: python published_gguf.py MODEL FOLDER
"""

import json
import os
import sys

import gguf
import huggingface_hub
import llama_cpp
import safetensors.torch


def add_settings(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_tokenizer(writer, config, tokenizer):
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(vocabulary))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weight in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head together, and llama.cpp neighbouring features.
            weight = weight.unflatten(0, (-1, 2, half_head)).transpose(1, 2).flatten(0, 2)
        weight = weight.half() if weight.ndim == 2 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())


def write(name, folder):
    def path_of(form):
        return f"{folder}/{form}.gguf"

    def read(file):
        with open(huggingface_hub.hf_hub_download(name, file), encoding="utf-8") as text:
            return json.load(text)

    config, writer = read("config.json"), gguf.GGUFWriter(path_of("f16"), "llama")
    add_settings(writer, config)
    add_tokenizer(writer, config, read("tokenizer.json"))
    add_weights(writer, config, safetensors.torch.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors")))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for form in "q8_0", "q4_0":
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, "LLAMA_FTYPE_MOSTLY_" + form.upper())
        if llama_cpp.llama_model_quantize(os.fsencode(path_of("f16")), os.fsencode(path_of(form)), options):
            raise RuntimeError("llama.cpp could not write " + path_of(form))


llama_cpp._logger.set_verbose(False)
write(*sys.argv[1:])
