-- The pre-tokenizers of tokenizer.json, each as a list of the steps that runtime/text/tokenizer.h defines.

local check = require "grain.core.check"
local component = require "grain.text.tokenizer.component"
local patterns = require "grain.text.tokenizer.patterns"

local always, required = component.always, check.required

local SPACE, WORD = patterns.SPACE, patterns.WORD .. [[\x{200C}\x{200D}]]
local PUNCTUATION = [=[[\p{P}!-/:-@\[-`{-~]]=]
local GPT2_WORDS = ([['s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^_\p{L}\p{N}]+|[_]+(?![^_])|[_]+]]):gsub(
   "_",
   SPACE
)

local BEHAVIORS = {
   Isolated = "isolated",
   Removed = "removed",
   Contiguous = "contiguous",
   MergedWithPrevious = "merged_with_previous",
   MergedWithNext = "merged_with_next",
}
local BEHAVIOR = check.one_of(check.names(BEHAVIORS), "Isolated")

-- The ISO 15924 codes of the scripts in Unicode 9, whose table `tokenizers` has. Japanese is one script.
local SCRIPTS = [[
   Zyyy Latn Zinh Cyrl Arab Grek Hang Hebr Deva Thai Adlm Aghb Ahom Armi Armn Avst Bali Bamu Bass Batk Beng
   Bhks Bopo Brah Brai Bugi Buhd Cakm Cans Cari Cham Cher Copt Cprt Dsrt Dupl Egyp Elba Ethi Geor Glag Goth
   Gran Gujr Guru Hano Hatr Hluw Hmng Hung Ital Java Kali Khar Khmr Khoj Knda Kthi Lana Laoo Lepc Limb Lina
   Linb Lisu Lyci Lydi Mahj Mand Mani Marc Mend Merc Mero Mlym Modi Mong Mroo Mtei Mult Mymr Narb Nbat Newa
   Nkoo Ogam Olck Orkh Orya Osge Osma Palm Pauc Perm Phag Phli Phlp Phnx Plrd Prti Rjng Runr Samr Sarb Saur
   Sgnw Shaw Shrd Sidd Sind Sinh Sora Sund Sylo Syrc Tagb Takr Tale Talu Taml Tang Tavt Telu Tfng Tglg Thaa
   Tibt Tirh Ugar Vaii Wara Xpeo Xsux Yiii]]
local JAPANESE = [[\p{sc:Hani}\p{sc:Hira}\p{sc:Kana}\x{30FC}]]

---@param regex string
---@param behavior string
---@param invert? boolean
---@return table
local function split(regex, behavior, invert)
   return { kind = "split", regex = regex, behavior = behavior, invert = invert }
end

local AT_SPACES = split("[" .. SPACE .. "]+", "removed")

--- A word is a run of one script's characters. Spaces and unassigned characters continue any run.
---@return table[]
local function unicode_scripts()
   local runs = { ([=[[%s][%s \p{Cn}\p{Co}]*]=]):format(JAPANESE, JAPANESE) }
   for script in SCRIPTS:gmatch("%a+") do
      local others = [[\P{sc:]] .. script .. [[}\x{30FC}]]
      runs[#runs + 1] = ([=[[^%s ](?:[^%s]++|[ \p{Cn}\p{Co}]++)*+]=]):format(others, others)
   end
   return { split(table.concat(runs, "|"), "removed", true) }
end

---@param options table
---@return table[]
local function byte_level(options)
   local steps =
      { options.add_prefix_space and { kind = "prepend", text = " ", unless_present = true } or nil }
   steps[#steps + 1] = options.use_regex and split(GPT2_WORDS, "isolated") or nil
   steps[#steps + 1] = { kind = "byte_level" }
   return steps
end

---@param options table
---@return table[]
local function metaspace(options)
   local mark, scheme = options.replacement, options.prepend_scheme
   local steps = { { kind = "replace", literal = " ", text = mark } }
   if options.add_prefix_space and scheme ~= "never" then
      steps[2] = { kind = "prepend", text = mark, unless_present = true, first_only = scheme == "first" }
   end
   steps[#steps + 1] = options.split and { kind = "split", literal = mark, behavior = "merged_with_next" }
      or nil
   return steps
end

---@type table<string, grain.ComponentType>
return {
   Sequence = { parts = "pretokenizers" },
   Whitespace = always(split(("[%s]+|[^%s%s]+"):format(WORD, WORD, SPACE), "removed", true)),
   WhitespaceSplit = always(AT_SPACES),
   BertPreTokenizer = always(AT_SPACES, split(PUNCTUATION, "isolated")),
   UnicodeScripts = { build = unicode_scripts },
   ByteLevel = {
      options = {
         add_prefix_space = check.boolean(true),
         trim_offsets = check.boolean(true),
         use_regex = check.boolean(true),
      },
      build = byte_level,
   },
   Metaspace = {
      options = {
         replacement = required(component.CHARACTER()),
         str_rep = check.string(), -- older files repeat the replacement here
         add_prefix_space = check.boolean(true),
         prepend_scheme = check.one_of({ "always", "first", "never" }, "always"),
         split = check.boolean(true),
      },
      build = metaspace,
   },
   Split = {
      options = { pattern = required(patterns.RULE()), behavior = BEHAVIOR, invert = check.boolean(false) },
      build = function(options, who)
         local step = { kind = "split", behavior = BEHAVIORS[options.behavior], invert = options.invert }
         return { patterns.with(who, options.pattern, step) }
      end,
   },
   Punctuation = {
      options = { behavior = BEHAVIOR },
      build = function(options)
         return { split(PUNCTUATION, BEHAVIORS[options.behavior]) }
      end,
   },
   Digits = {
      options = { individual_digits = check.boolean(false) },
      build = function(options)
         return { split([[\p{N}]], options.individual_digits and "isolated" or "contiguous") }
      end,
   },
   CharDelimiterSplit = {
      options = { delimiter = required(component.CHARACTER()) },
      build = function(options)
         return { { kind = "split", literal = options.delimiter, behavior = "removed" } }
      end,
   },
   FixedLength = {
      options = { length = check.count(5) },
      build = function(options)
         return { split(("(?s).{1,%d}"):format(options.length), "isolated") }
      end,
   },
}
