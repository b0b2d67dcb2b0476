-- One sequence's text as it is generated: passing it on, and watching for the strings that stop it.

--- Returns a function that takes each new token, or nil at the end, and tells whether a stop string has
--- appeared. `emit` gets the text before that string. Text that may be the start of one is held back until
--- that is known.
---@param tokenizer any
---@param stop_strings string[]
---@param emit fun(text: string): any
---@return fun(id: integer?): boolean
return function(tokenizer, stop_strings, emit)
   local stream, held, has_stopped = tokenizer:stream({ skip_special_tokens = true }), "", false
   return function(id)
      if has_stopped then
         return true
      end
      local text = held .. (id and stream:add(id) or stream:finish())
      local stop_at, hold_from = math.huge, #text + 1
      for _, stop in ipairs(stop_strings) do
         stop_at = math.min(stop_at, text:find(stop, 1, true) or math.huge)
         for first = math.max(#text - #stop + 2, 1), id and #text or 0 do
            hold_from = stop:sub(1, #text - first + 1) == text:sub(first) and math.min(hold_from, first)
               or hold_from
         end
      end
      has_stopped = stop_at < math.huge
      local ready = text:sub(1, (has_stopped and stop_at or hold_from) - 1)
      held = text:sub(#ready + 1)
      return ready ~= "" and emit(ready) == "stop" or has_stopped
   end
end
