-- The normalizers of tokenizer.json, each as a list of the steps that runtime/text/tokenizer.h defines.

local check = require "grain.core.check"
local component = require "grain.text.tokenizer.component"
local patterns = require "grain.text.tokenizer.patterns"

local always, required = component.always, check.required

local SPACE = "[" .. patterns.SPACE .. "]"
local CONTROL = [=[(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{FFFD}]]=]
local CHINESE = [=[[\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}]=]
   .. [=[\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]]=]
local NMT_REMOVED = [=[[\x01-\x08\x0B\x0E-\x1F\x7F\x{8F}\x{9F}]]=]
local NMT_SPACES = [=[[\t\n\f\r\x{1680}\x{200B}-\x{200F}\x{2028}\x{2029}\x{2581}\x{FEFF}\x{FFFD}]]=]

---@param regex string
---@param text string
---@return table
local function replace(regex, text)
   return { kind = "replace", regex = regex, text = text }
end

---@param options table
---@return table[]
local function bert(options)
   local steps = options.clean_text and { replace(CONTROL, ""), replace("(?! )" .. SPACE, " ") } or {}
   if options.handle_chinese_chars then
      steps[#steps + 1] = { kind = "surround", regex = CHINESE, text = " " }
   end
   if options.strip_accents or (options.strip_accents == nil and options.lowercase) then
      steps[#steps + 1] = { kind = "normal_form" }
      steps[#steps + 1] = replace([[\p{Mn}]], "")
   end
   steps[#steps + 1] = options.lowercase and { kind = "lowercase" } or nil
   return steps
end

---@type table<string, grain.ComponentType>
return {
   Sequence = { parts = "normalizers" },
   NFD = always({ kind = "normal_form" }),
   NFC = always({ kind = "normal_form", compose = true }),
   NFKD = always({ kind = "normal_form", compatibility = true }),
   NFKC = always({ kind = "normal_form", compatibility = true, compose = true }),
   Lowercase = always({ kind = "lowercase" }),
   ByteLevel = always({ kind = "byte_level" }),
   StripAccents = always(replace([[\p{M}]], "")),
   Nmt = always(replace(NMT_REMOVED, ""), replace(NMT_SPACES, " ")),
   BertNormalizer = {
      options = {
         clean_text = check.boolean(true),
         handle_chinese_chars = check.boolean(true),
         strip_accents = check.boolean(),
         lowercase = check.boolean(true),
      },
      build = bert,
   },
   Strip = {
      options = { strip_left = check.boolean(true), strip_right = check.boolean(true) },
      build = function(options)
         local steps = { options.strip_left and replace("\\A" .. SPACE .. "+", "") or nil }
         -- Looking behind keeps a long run of spaces from being tried at each of its characters.
         steps[#steps + 1] = options.strip_right and replace(("(?<!%s)%s++\\z"):format(SPACE, SPACE), "")
            or nil
         return steps
      end,
   },
   Replace = {
      options = { pattern = required(patterns.RULE()), content = required(check.string()) },
      build = function(options, who)
         return { patterns.with(who, options.pattern, { kind = "replace", text = options.content }) }
      end,
   },
   Prepend = {
      options = { prepend = required(check.string()) },
      build = function(options)
         return { { kind = "prepend", text = options.prepend } }
      end,
   },
   Precompiled = {
      options = { precompiled_charsmap = check.string("") },
      build = function(options)
         local map = options.precompiled_charsmap
         return { map ~= "" and { kind = "precompiled", text = map } or nil }
      end,
   },
}
