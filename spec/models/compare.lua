-- For scripts/compare-models. Usage: compare.lua EXPECTED PREFIX FOLDER
-- Checks each model in EXPECTED, whose name follows PREFIX, and saves it under FOLDER.

local agreement = require "spec.models.agreement"
local check = require "grain.core.check"
local grain = require "grain"

local cases, all_agree = agreement.read(arg[1]), true
for _, name in ipairs(check.names(cases)) do
   local case, model = cases[name], grain.models.from_pretrained(arg[2] .. name, { progress = false })
   local gap = agreement.gap(model, case)
   local loss_gap = case.loss and (grain.no_grad(agreement.loss, model, case) / case.loss - 1):abs():item()
      or 0
   local wanted, found = {}, {}
   if case.greedy then
      wanted, found = agreement.tokens(model, case, "greedy")
   end
   local same = true
   for i, row in ipairs(wanted) do
      same = same and table.concat(row, " ") == table.concat(found[i], " ")
   end
   local tokens = case.greedy and (same and "the same tokens" or "OTHER TOKENS") or ""
   print(("%-50s output %.1e  loss %.1e  %s"):format(name, gap, loss_gap, tokens))
   all_agree = all_agree and same and gap <= 1e-3 and loss_gap <= 1e-3
   model:save_pretrained(arg[3] .. "/" .. name)
end
assert(all_agree, "a model differs from transformers'")
