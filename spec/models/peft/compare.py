"""Checks grain's LoRA against PEFT's, on tiny random models. Run it from the repository's root.

- 20 AdamW steps follow PEFT's losses: eagerly, compiled, with accumulation and on two ranks.
- PEFT loads what grain saves and gives the same logits, and the reverse; also after merging.
"""

import pathlib
import subprocess
import tempfile
import warnings

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

from expected_values import HERE, WORDS, tiny_llama

TOLERANCE = 1e-4
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
SMALL = {"vocab_size": WORDS, "initializer_range": 0.3}
failures = []


def grain(code, launcher=()):
    subprocess.run([*launcher, "scripts/grain", "-e", code], check=True)


def report(name, found, expected):
    gap = (found - expected).abs().max().item()
    print(f"{name:60} {gap:.1e}")
    if not gap <= TOLERANCE:
        failures.append(name)


def check_training(folder):
    expected = load_file(HERE / "expected.safetensors")
    for name, arguments, launcher in [
        ("eager", "{}", ()),
        ("compiled", "{ compile = true }", ()),
        ("accumulated", "{ accumulate = 2 }, 2", ()),
        ("two ranks", "{}", MPIRUN),
        ("two ranks, compiled", "{ compile = true }", MPIRUN),
    ]:
        grain(f"""
            local losses, model = dofile("{HERE}/training.lua").run({arguments})
            grain.save({{ losses = losses }}, "{folder}/losses.safetensors")
            grain.models.save_adapter(model, "{folder}/adapter")""", launcher)
        report(f"{name}: losses", load_file(folder / "losses.safetensors")["losses"], expected["losses"])
        base = transformers.LlamaForCausalLM.from_pretrained(HERE / "llama")
        logits = peft.PeftModel.from_pretrained(base, folder / "adapter")(expected["ids"][:2]).logits
        report(f"{name}: PEFT's logits with grain's adapter", logits, expected["logits"])


def check_exchange(folder, name, base, config, options):
    """`config` is for PEFT's adapter, and `options` for grain's, which must choose the same layers."""
    ids = torch.randint(2, WORDS, (2, 5))
    inputs = {"input_ids": ids} | ({"decoder_input_ids": ids} if base.config.is_encoder_decoder else {})
    base.save_pretrained(folder / "base")
    save_file({"ids": ids}, folder / "ids.safetensors")

    def fresh(part="base"):
        return type(base).from_pretrained(folder / part)

    theirs = peft.get_peft_model(fresh(), peft.LoraConfig(r=2, lora_alpha=3, **config)).eval()
    for parameter in theirs.parameters():
        if parameter.requires_grad:
            parameter.normal_(std=0.3)
    theirs.save_pretrained(folder / "theirs")
    grain(f"""
        local models, ids, logits = grain.models, grain.load("{folder}/ids.safetensors").ids, {{}}
        local call = {"{ decoder_ids = ids }" if base.config.is_encoder_decoder else "nil"}
        local loaded = models.load_adapter(models.from_pretrained("{folder}/base"), "{folder}/theirs")
        logits.theirs = loaded(ids, call)
        models.save_adapter(loaded, "{folder}/again")
        local model = grain.lora(models.from_pretrained("{folder}/base"), {options})
        for _, parameter in ipairs(model:parameters()) do
           if parameter.requires_grad then grain.init.normal(parameter, 0, 0.3) end
        end
        logits.ours = model(ids, call)
        models.save_adapter(model, "{folder}/ours")
        logits.merged = grain.merge_lora(model)(ids, call)
        model:save_pretrained("{folder}/merged")
        grain.save(grain.detach(logits), "{folder}/logits.safetensors")""")
    found, expected = load_file(folder / "logits.safetensors"), theirs(**inputs).logits
    report(f"{name}: PEFT to grain", found["theirs"], expected)
    report(f"{name}: and back", peft.PeftModel.from_pretrained(fresh(), folder / "again")(**inputs).logits, expected)
    ours = peft.PeftModel.from_pretrained(fresh(), folder / "ours")(**inputs).logits
    report(f"{name}: grain to PEFT", ours, found["ours"])
    report(f"{name}: merged", found["merged"], ours)
    report(f"{name}: merged, in transformers", fresh("merged")(**inputs).logits, ours)
    adapted = [{key for key in load_file(folder / side / "adapter_model.safetensors") if ".lora_" in key}
               for side in ["theirs", "ours"]]
    if adapted[0] != adapted[1]:
        failures.append(f"{name}: the layers differ in {adapted[0] ^ adapted[1]}")


def exchanges():
    gpt2 = transformers.GPT2Config(n_embd=8, n_layer=2, n_head=2, n_positions=8, bos_token_id=0, eos_token_id=0, **SMALL)
    encoder = dict(hidden_size=8, intermediate_size=12, num_hidden_layers=2, num_attention_heads=2, num_labels=3, **SMALL)
    bert, roberta = transformers.BertConfig(**encoder), transformers.RobertaConfig(**encoder)
    t5 = transformers.T5Config(
        vocab_size=WORDS, d_model=8, d_kv=4, d_ff=12, num_layers=2, num_heads=2, decoder_start_token_id=0)
    everything = {"target_modules": "all-linear"}
    yield "Llama, all-linear", tiny_llama(), everything | {"use_rslora": True}, "{ use_rslora = true }"
    yield ("Llama, tied head trained", tiny_llama(tie_word_embeddings=True),
           {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "norm"]},
           '{ targets = { "q_proj" }, train = { "lm_head", "norm" } }')
    yield ("Llama, tied head adapted", tiny_llama(tie_word_embeddings=True),
           {"target_modules": ["lm_head"]}, '{ targets = { "lm_head" } }')
    yield ("Llama, tied embedding trained", tiny_llama(tie_word_embeddings=True),
           {"target_modules": ["up_proj"], "modules_to_save": ["embed_tokens", "model.layers.1"]},
           '{ targets = { "up_proj" }, train = { "embed_tokens", "model.layers.1" } }')
    yield ("GPT-2", transformers.GPT2LMHeadModel(gpt2),
           {"target_modules": ["c_attn"], "modules_to_save": ["c_fc"], "fan_in_fan_out": True},
           '{ targets = { "c_attn" }, train = { "c_fc" } }')
    yield ("BERT, classification", transformers.BertForSequenceClassification(bert),
           {"target_modules": ["query", "value"], "bias": "all", "task_type": "SEQ_CLS"},
           '{ targets = { "query", "value" }, train = { "classifier" } }')
    yield ("RoBERTa, classification", transformers.RobertaForSequenceClassification(roberta),
           everything | {"task_type": "SEQ_CLS"}, '{ train = { "classifier" } }')
    yield ("RoBERTa, masked, head trained", transformers.RobertaForMaskedLM(roberta),
           {"target_modules": ["key"], "modules_to_save": ["lm_head"]}, '{ targets = { "key" }, train = { "lm_head" } }')
    yield "BERT, masked", transformers.BertForMaskedLM(bert), everything, "{}"
    yield "T5", transformers.T5ForConditionalGeneration(t5), everything, "{}"


torch.manual_seed(1)
torch.set_grad_enabled(False)
warnings.simplefilter("ignore")
transformers.logging.disable_progress_bar()
with tempfile.TemporaryDirectory() as scratch:
    check_training(pathlib.Path(scratch))
    for number, case in enumerate(exchanges()):
        check_exchange(pathlib.Path(scratch) / str(number), *case)
raise SystemExit("\n".join(["These differ:", *failures]) if failures else 0)
