-- `grain run`: a published model at the command line, for one input or for a line at a time.

local Input = require "grain.cli.repl.input"
local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local grain = require "grain"
local pipelines = require "grain.models.pipeline"
local printer = require "grain.cli.run.printer"
local printing = require "grain.core.printing"
local run_onnx = require "grain.cli.run.onnx"
local signals = require "grain.ffi.signals"
local stored_tensors = require "grain.ffi.stored_tensors"

local function count(help)
   return { type = "integer", min = 1, help = help }
end

local function switch(help)
   return { type = "boolean", help = help }
end

--- The flags that are options of a call of the pipeline. Each task takes only some.
local FOR_CALL = {
   system = { help = "a chat's system message" },
   max_new_tokens = count("the most tokens to write"),
   temperature = { min = 0, help = "how freely to sample; 0 takes the likeliest token" },
   top_k = count("how many tokens to sample from, or classes to show"),
   top_p = { min = 0, max = 1, help = "samples from the tokens that have this much of the probability" },
   repetition_penalty = { min = 0, help = "above 1, discourages tokens that have appeared" },
   num_beams = count("the width of a beam search"),
   stop_strings = { help = "stops writing at this text" },
   pair = { help = "the second text, for a classifier of pairs" },
   context = { help = "the text or the file in which to find a question's answer" },
   prompt_name = { help = "one of an embedding model's prompts, such as query" },
   language = { help = "a recording's, as a code such as en; detected by default" },
   translate = switch("writes a recording down in English"),
   timestamps = switch("gives the times of a recording's segments"),
}

local FLAGS = check.merge(FOR_CALL, {
   "Runs a published model on INPUT. Without one, it chats, or answers each line of standard input.",
   model = {
      position = 1,
      required = true,
      help = "a name on the Hugging Face hub, a folder, or an .onnx file",
   },
   input = { position = 2, help = "a text, a file, or - for standard input" },
   literal = switch("takes a text as it is, even if a file has that name"),
   task = { help = "if not the model's own: " .. table.concat(check.names(pipelines.TASKS), ",\n") },
   adapter = { help = "a LoRA adapter, as a name or a folder" },
   dtype = { help = "float32 by default; or bfloat16, float16, or auto for the model's own" },
   quantize = { help = "int8 or int4, for a smaller and faster model" },
   device = { help = "cpu by default; or cuda" },
   revision = { help = "a branch, a tag or a commit on the hub" },
   refresh = switch("asks the hub for the latest version"),
   quiet = switch("does not report downloads"),
   seed = { type = "integer", help = "makes sampling repeatable" },
   output = { help = "the file for an ONNX model's outputs, which are otherwise printed" },
   json = switch("prints each result as a line of JSON"),
})

local PROMPTS = { text = "> ", images = "image file> ", sound = "sound file> " }

--- The text in a file, without the end of its last line.
---@param path string
---@return string
local function text_in(path)
   return (bytes.read_text("run", path):gsub("\r\n", "\n"):gsub("\n$", ""))
end

--- A word of the command line as a text: that of the file that it names, if there is one.
---@param word string
---@param flags table
---@return string
local function text_of(word, flags)
   local is_file = not flags.literal
      and stored_tensors.exists(word)
      and not stored_tensors.exists(word .. "/.")
   return is_file and text_in(word) or word
end

--- Calls `fn` with the path of a copy of standard input, since the readers of files need to seek.
---@param fn fun(path: string)
local function with_standard_input(fn)
   local path = os.tmpname()
   local ok, problem = pcall(function()
      bytes.write("run", path, io.stdin:read("*a") or "")
      fn(path)
   end)
   os.remove(path)
   if not ok then
      error(tostring(problem):gsub(path:gsub("%p", "%%%0"), "standard input"), 0)
   end
end

---@param task string
---@param flags table
---@return table
local function call_options(task, flags)
   local rules, options = pipelines.task_named(task).options, {}
   for _, name in ipairs(check.names(FOR_CALL)) do
      if flags[name] ~= nil and not rules[name] then
         errors.raise("run: --%s does not apply to this model's task, %s", name:gsub("_", "-"), task)
      elseif flags[name] == nil and rules[name] and rules[name].required then
         errors.raise("run: this model's task, %s, needs --%s", task, name)
      end
      options[name] = flags[name]
   end
   options.context = options.context and text_of(options.context, flags)
   return options
end

--- Answers each line, until the input ends. On a terminal, an error or Ctrl-C ends only that answer.
---@param run grain.Pipeline
---@param options table
---@param as_json boolean
---@return string? problem
local function converse(run, options, as_json)
   local input = Input.open(function()
      return "\t", ""
   end, true)
   local is_terminal, is_chat = input.is_terminal, run.task == "chat"
   options.history = is_chat and {} or nil
   if is_terminal then
      local keys = "Ctrl-C stops an answer, and Ctrl-D leaves."
      printing.note("%s: %s%s", run.task, is_chat and "/clear starts a new conversation, " or "", keys)
   end
   local number = 0
   while true do
      signals.catch(is_terminal)
      local line = input:read(PROMPTS[pipelines.TASKS[run.task].reads])
      if line == nil then
         return nil
      end
      line, number = input:with_rest(line or ""):gsub("\r$", ""), number + 1
      line = number == 1 and line:gsub("^\239\187\191", "") or line
      local ok, problem = true, nil
      if is_chat and line == "/clear" then
         options.history = {}
      elseif line:find("%S") then
         ok, problem = pcall(printer.answer, run, line, options, as_json)
      elseif not is_terminal then -- so that the lines of the output still match
         print(as_json and "null" or "")
      end
      if not (ok or is_terminal) then
         return ("line %d: %s"):format(number, problem)
      elseif not ok then
         io.stderr:write(
            signals.was_interrupted() and "" or printing.printable_lines(tostring(problem)),
            "\n"
         )
      end
   end
end

--- Reads the command line from `arg`.
---@return string? problem
return function()
   local flags, loading = grain.options(FLAGS), {}
   if flags.model:lower():find("%.onnx$") then
      if flags.seed then
         grain.seed(flags.seed)
      end
      if flags.input ~= "-" then
         return run_onnx(flags, flags.input)
      end
      return with_standard_input(function(path)
         run_onnx(flags, path)
      end)
   elseif flags.output then
      errors.raise("run: --output applies only to an ONNX file")
   end
   for name, rule in entries(pipelines.OPTIONS) do
      loading[name] = flags[name] ~= nil and check.argument("run", "--" .. name, flags[name], rule) or nil
   end
   loading.progress = not flags.quiet
   local run = pipelines.pipeline(flags.model, loading)
   local options, is_text = call_options(run.task, flags), pipelines.TASKS[run.task].reads == "text"
   if flags.seed then
      grain.seed(flags.seed)
   end
   if not flags.input then
      return converse(run, options, flags.json)
   elseif flags.input == "-" and not flags.literal then
      with_standard_input(function(path)
         printer.answer(run, is_text and text_in(path) or path, options, flags.json)
      end)
   else
      printer.answer(run, is_text and text_of(flags.input, flags) or flags.input, options, flags.json)
   end
end
