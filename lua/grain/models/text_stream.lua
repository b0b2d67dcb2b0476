-- One sequence's text as it is generated: passing it on, and watching for the strings that stop it.

--- Returns a function that takes each new token, or nil at the end, and tells whether a stop string has
--- appeared. `emit` gets the text before that string. Text that may be the start of one is held back until
--- that is known. A stop string may have special tokens in it, though those are never passed on.
---@param tokenizer any
---@param stop_strings string[]
---@param emit fun(text: string): any
---@return fun(id: integer?): boolean
return function(tokenizer, stop_strings, emit)
   local stream, with_special =
      tokenizer:stream({ skip_special_tokens = true }), stop_strings[1] and tokenizer:stream()
   local held, has_stopped = "", false
   local marks = "" -- for each byte that is held, "s" if it is of a special token and otherwise "t"
   return function(id)
      if has_stopped then
         return true
      end
      local piece, whole =
         id and stream:add(id) or stream:finish(), id and with_special and with_special:add(id)
      local is_special = piece == "" and whole
      local text = held .. (is_special and whole or piece)
      marks = marks .. (is_special and "s" or "t"):rep(#text - #held)
      local stop_at, hold_from = math.huge, #text + 1
      for _, stop in ipairs(stop_strings) do
         stop_at = math.min(stop_at, text:find(stop, 1, true) or math.huge)
         for first = math.max(#text - #stop + 2, 1), id and #text or 0 do
            hold_from = stop:sub(1, #text - first + 1) == text:sub(first) and math.min(hold_from, first)
               or hold_from
         end
      end
      has_stopped = stop_at < math.huge
      local cut, ready = has_stopped and stop_at or hold_from, ""
      for first, after in marks:sub(1, cut - 1):gmatch("()t+()") do
         ready = ready .. text:sub(first, after - 1)
      end
      held, marks = text:sub(cut), marks:sub(cut)
      return ready ~= "" and emit(ready) == "stop" or has_stopped
   end
end
