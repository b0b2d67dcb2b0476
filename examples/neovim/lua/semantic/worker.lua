-- The model's side of the search. It runs on a thread of its own, in a Lua state of its own.

local messages = require "semantic.messages"
local uv = vim.uv or vim.loop

local embed
--- The vector of each line of the last search, so that only new lines are embedded.
local known = {}

--- Returns the best lines, each as its position and its score.
local function search(request)
   local grain = require "grain"
   embed = embed or grain.models.pipeline(request.model, { task = "embedding" })
   local new, vectors, current = {}, {}, {}
   for _, line in ipairs(request.lines) do
      new[#new + 1] = not known[line] and grain.data.printable(line) or nil -- a buffer need not be UTF-8
   end
   local made, used = embed(new, { normalize = true }), 0
   for i, line in ipairs(request.lines) do
      used = used + (known[line] and 0 or 1)
      vectors[i] = known[line] or made[used]:clone()
      current[line] = vectors[i]
   end
   known = current
   local query = embed(grain.data.printable(request.query), { normalize = true })
   local scores, places = grain.stack(vectors):mv(query):topk(math.min(request.top, #vectors))
   local best = {}
   for i = 1, places:numel() do
      best[i] = { position = places:position(i), score = scores:item(i) }
   end
   return best
end

--- Answers each request that comes through a pipe, until that is closed.
return function(requests, replies)
   local read = messages.reader(function(request)
      local ok, result = pcall(search, request)
      uv.fs_write(replies, messages.encode(ok and { best = result } or { problem = tostring(result) }))
   end)
   repeat
      local bytes, _, cause = uv.fs_read(requests, 2 ^ 20)
      read(bytes or "")
   until bytes == "" or (not bytes and cause ~= "EINTR")
end
