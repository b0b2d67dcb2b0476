-- Beam search, with the rules of transformers for ending a beam and for stopping.
--
-- Each prompt has `num_beams` rows in the batch. A step extends every row by every token, and keeps the best
-- of those by their sums of log-probabilities. An ending counts only if it ranks within the beam.

local check = require "grain.core.check"
local new_table = require "table.new"
local sampling = require "grain.models.sampling"
local scopes = require "grain.tensor.scope"
local tables = require "grain.tensor.tables"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

--- The search for one prompt.
---@class grain.BeamSearch
---@field finished { history: integer[], score: number }[] the best first
---@field is_done? boolean

---@param search grain.BeamSearch
---@param history integer[]
---@param score number
---@param beams integer
local function add_finished(search, history, score, beams)
   local place = #search.finished + 1
   while place > 1 and search.finished[place - 1].score < score do
      place = place - 1
   end
   table.insert(search.finished, place, { history = history, score = score })
   search.finished[beams + 1] = nil
end

--- Whether no running beam is likely to beat the finished ones.
---@param search grain.BeamSearch
---@param best number the highest sum among the running beams
---@param made integer
---@param settings table
---@return boolean
local function is_done(search, best, made, settings)
   local worst, penalty = search.finished[settings.num_beams], settings.length_penalty or 1
   local length = settings.early_stopping == "never" and penalty > 0 and settings.max_new_tokens or made
   return worst ~= nil and (settings.early_stopping == true or best / length ^ penalty <= worst.score)
end

--- Returns the new tokens of each prompt's best sequence.
---@param decoding grain.Decoding whose rows are the beams
---@param settings table
---@return integer[][]
return function(decoding, settings)
   local beams, is_end, histories = settings.num_beams, check.set_of(settings.ends), decoding.histories
   local searches, sums, prompt_lengths, newest = {}, {}, {}, nil
   for row = 1, #histories do
      local prompt = math.ceil(row / beams)
      -- The beams of a prompt start out equal, so only the first may be extended.
      searches[prompt], prompt_lengths[prompt], sums[row] =
         { finished = {} }, #histories[row], (row - 1) % beams == 0 and 0 or -1e9
   end
   for made = 1, settings.max_new_tokens do
      local best, places, vocabulary = scopes.strict(function()
         local scores = sampling.process(decoding.step(newest):log_softmax(2), histories, made - 1, settings)
         local totals = (scores + tables.to_tensor(sums, "float32"):to(scores.device):unsqueeze(2)):view(
            #searches,
            -1
         )
         local values, where =
            totals:topk(math.min(math.max(2, 1 + #settings.ends) * beams, totals:size(2)), 2)
         return values:totable(), where:totable(), scores:size(2)
      end)
      local parents, extended, all_done = {}, {}, true
      newest = {}
      for prompt, search in ipairs(searches) do
         local first = (prompt - 1) * beams
         for rank, place in ipairs(places[prompt]) do
            local parent, token = first + math.floor(place / vocabulary), place % vocabulary
            local before = histories[parent + 1]
            local history = table.move(before, 1, #before, 1, new_table(#before + 1, 0))
            history[#before + 1] = token
            if
               (is_end[token] or made == settings.max_new_tokens)
               and rank <= beams
               and not search.is_done
            then
               add_finished(
                  search,
                  history,
                  best[prompt][rank] / made ^ (settings.length_penalty or 1),
                  beams
               )
            end
            if not is_end[token] and #parents < first + beams then
               local row = #parents + 1
               parents[row], newest[row], extended[row], sums[row] =
                  parent, token, history, best[prompt][rank]
            end
         end
         for row = #parents + 1, first + beams do -- only a tiny vocabulary leaves a beam empty
            parents[row], newest[row], extended[row], sums[row] = first, 0, histories[first + 1], -math.huge
         end
         search.is_done = search.is_done or is_done(search, sums[first + 1], made, settings)
         all_done = all_done and search.is_done
      end
      if all_done then
         break
      end
      histories = extended
      scopes.strict(function()
         decoding.cache:reorder(tables.to_tensor(parents, "int64"):to(decoding.device))
      end)
   end
   local results = {}
   for prompt, search in ipairs(searches) do
      results[prompt] = table.move(
         search.finished[1].history,
         prompt_lengths[prompt] + 1,
         #search.finished[1].history,
         1,
         {}
      )
   end
   return results
end
