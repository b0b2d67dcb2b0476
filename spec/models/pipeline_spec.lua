-- The pipelines against transformers and sentence-transformers, on tiny models.

local cases = require "spec.models.pipeline_cases"
local grain = require "grain"

local function pipeline(name, changes, options)
   return grain.models.pipeline(cases.folder(name, changes), options)
end

describe("a pipeline gives its peer's result for", function()
   for _, case in ipairs(cases.TINY) do
      it(case.name, function()
         assert.close(0, cases.run(case), 1e-4)
      end)
   end
end)

describe("a pipeline", function()
   it("gives one result for one input, and none for none", function()
      for name in ("Dense classes entities answers masks continuations chats"):gmatch("%a+") do
         local case, run = cases.named(name), pipeline(name)
         assert.close(0, cases.gap(case.expected[2], run(case.input[2], case.options)), 1e-4)
         assert.close(0, cases.gap({}, run({}, case.options)), 0)
      end
   end)

   it("passes on the dtype, and runs in eval mode even while its model trains", function()
      local case, dropout = cases.named("classes"), { hidden_dropout_prob = 0.5 }
      local run = pipeline("classes", nil, { dtype = "float64", config = dropout })
      run.model:train()
      assert.close(0, cases.gap(case.expected, run(case.input)), 1e-4)
      assert.same({ "float64", true }, { run.model:parameters()[1].dtype, run.model.training })
      assert.same({ "Pipeline(classification)", 20 }, { tostring(run), run.tokenizer:size() })
   end)

   it("serves a classifier's adapter, given the task and the labels", function()
      local base, adapter = cases.folder("masks"), require("spec.support.system").folder()
      local options = { task = "classification", labels = { "x", "y", "z" } }
      local trained = grain.models.pipeline(base, options)
      grain.lora(trained.model, { targets = { "query" }, train = { "pooler", "classifier" } })
      grain.models.save_adapter(trained.model, adapter)
      options.adapter = adapter
      assert.same(trained("a cat"), grain.models.pipeline(base, options)("a cat"))
   end)

   it("quantizes its model on request", function()
      local case, run = cases.named("classes"), pipeline("classes", nil, { quantize = "int8" })
      assert.equal("uint8", run.model.layers[1].mlp.up_proj.weight_codes.dtype)
      assert.close(0, cases.gap(case.expected, run(case.input)), 0.05)
   end)

   it("names what is wrong with a call", function()
      local classify, fill = pipeline("classes"), pipeline("masks")
      assert.raises("'input' must be a string, or a list of strings", classify, { "a", 5 })
      assert.raises("unknown option 'topk' (did you mean 'top_k'?)", classify, "a", { topk = 1 })
      assert.raises("there are 2 texts but 1 in 'pairs'", classify, { "a", "a" }, { pairs = { "a" } })
      assert.raises("classification: text 2", classify, { "a", "the \255 cat" })
      assert.raises("text 1 must have one [MASK], but has 0", fill, { "a", "a [MASK]" })
      assert.raises("text 1 has 23 tokens, but the model takes 14", fill, ("a "):rep(20) .. "[MASK]")
      assert.raises("'context' is empty", pipeline("answers"), "who", { context = " " })
      assert.raises("text 1 has no tokens", pipeline("a decoder's classes"), "")
      assert.raises(
         "unknown prompt name 'quary'",
         pipeline("the default prompt"),
         "a",
         { prompt_name = "quary" }
      )
   end)

   it("refuses a task that the model cannot do", function()
      assert.raises(
         "is for sound, but this model reads text",
         pipeline,
         "classes",
         nil,
         { task = "transcription" }
      )
      assert.raises("no chat template", pipeline, "continuations", nil, { task = "chat" })
   end)

   it("refuses by name what it cannot follow of sentence-transformers' files", function()
      for message, changes in pairs({
         ["module 3 is my.Dense"] = { ["modules.json"] = { [3] = { type = "my.Dense", path = "2_Dense" } } },
         ["not the name of a file inside"] = {
            ["modules.json"] = { [2] = { type = "sentence_transformers.models.Pooling", path = ".." } },
         },
         ["'pooling_mode_median'"] = { ["1_Pooling/config.json"] = { pooling_mode_median = true } },
         ["activation_function my.Tanh"] = { ["2_Dense/config.json"] = { activation_function = "my.Tanh" } },
         ["no linear.weight of shape 4x8"] = { ["2_Dense/config.json"] = { out_features = 4 } },
         ["it sets model_args"] = { ["sentence_bert_config.json"] = { model_args = { a = 1 } } },
      }) do
         assert.raises(message, pipeline, "Dense", changes)
      end
   end)
end)

describe("a chat", function()
   local case, chat = cases.named("chats"), nil
   setup(function()
      chat = pipeline("chats")
   end)

   it("streams its answer, and keeps the history", function()
      local talk, pieces = case.input[2], {}
      local history = { talk[1], talk[2] }
      local function on_text(text)
         pieces[#pieces + 1] = text
      end
      chat(talk[3].content, { system = "big", history = history, max_new_tokens = 6, on_text = on_text })
      assert.same({ talk[1], talk[2], talk[3], { role = "assistant", content = case.expected[2] } }, history)
      assert.same({ case.expected[2], true }, { table.concat(pieces), #pieces > 1 })
   end)

   it("goes on after an answer that ends in the middle of a character", function()
      local bytewise, history = grain.models.pipeline("spec/models/tiny"), {}
      bytewise.tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
      local folder, first_byte =
         require("spec.models.support").tiny_with({}), bytewise.tokenizer:encode("é"):item(1)
      bytewise.tokenizer:save_pretrained(folder)
      local cut, options = grain.models.pipeline(folder), { history = history, max_new_tokens = 1 }
      function options.logits_processor(scores)
         scores[{ 1, first_byte + 1 }] = 1e4
      end
      assert.same({ "\195", "\195" }, { cut("a", options), cut("b", options) })
      assert.equal("\239\191\189", history[2].content)
   end)

   it("leaves the history alone after an error", function()
      local history = {}
      assert.raises("big", chat, case.input[1], { system = "big", history = history, on_text = error })
      assert.same({}, history)
   end)

   it("samples if the model was published so, unless the caller says otherwise", function()
      local sampler =
         pipeline("chats", { ["generation_config.json"] = { do_sample = true, temperature = 50 } })
      grain.seed(1)
      assert.are_not.equal(case.expected[1], sampler(case.input[1], case.options))
      assert.equal(
         case.expected[1],
         sampler(case.input[1], { system = "big", max_new_tokens = 6, temperature = 0 })
      )
   end)

   it("classifies only a part of a long text if it is told to", function()
      local classify, long = pipeline("classes"), ("a "):rep(100)
      assert.raises("text 1 has 102 tokens, but the model takes", classify, long)
      assert.same(classify("a a a"), classify(long, { max_length = 5 }))
   end)

   it("follows the model's max_length, and refuses its sampled beams", function()
      local count = 0
      pipeline("chats", { ["generation_config.json"] = { max_length = 31 } })(("a "):rep(25), {
         on_token = function()
            count = count + 1
         end,
         eos_token_id = false,
      })
      assert.equal(31 - 28, count)
      local beams = pipeline("chats", { ["generation_config.json"] = { do_sample = true, num_beams = 2 } })
      assert.raises("beam search does not sample", beams, "a")
   end)

   it("ends at the model's last position", function()
      local short, count = pipeline("chats", { ["tokenizer_config.json"] = { model_max_length = 32 } }), 0
      local function on_token()
         count = count + 1
      end
      short(("a "):rep(25), { eos_token_id = false, on_token = on_token })
      assert.equal(32 - 28, count)
      assert.raises("43 tokens, which fill the model's 32 positions", short, ("a "):rep(40))
   end)
end)

describe("transcription", function()
   it("passes on each segment, until it is told to stop", function()
      local case, seen = cases.named("a long recording"), {}
      local function on_segment(segment)
         seen[#seen + 1] = segment
         return "stop"
      end
      local segments = pipeline(case.name)(cases.input(case), { timestamps = true, on_segment = on_segment })
      assert.is_true(#case.expected > 1)
      assert.close(0, cases.gap({ case.expected[1] }, segments), 1e-6)
      assert.same(segments, seen)
   end)
end)
