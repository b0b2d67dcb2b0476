-- POST /v1/embeddings takes { "input": a text or a list of texts }, and gives a vector of length 1 for each.

local cjson = require "cjson.safe"
local grain = require "grain"

--- A worker serves nobody else while its model runs, so a request's work is limited.
local MOST_TEXTS = 32

local embeddings = {}
local embed

function embeddings.load(model)
   grain.set_threads(1) -- nginx has a worker for each core
   embed = grain.models.pipeline(model, { task = "embedding" })
   embed("A first call loads the rest of the code, while this process may still read it.")
   cjson.encode_number_precision(8)
end

local function reply(status, value)
   local body = cjson.encode(value)
   ngx.status = status
   ngx.header["Content-Type"], ngx.header["Content-Length"] = "application/json", #body
   ngx.print(body)
end

local function refuse(status, message)
   reply(status, { error = { message = message } })
end

local function compute(input)
   local data = {}
   for i, vector in ipairs(embed(input, { normalize = true }):totable()) do
      data[i] = { object = "embedding", index = i - 1, embedding = vector }
   end
   return data
end

function embeddings.answer()
   if ngx.req.get_method() ~= "POST" then
      ngx.header["Allow"] = "POST"
      return refuse(405, "use POST")
   end
   ngx.req.read_body()
   local request = cjson.decode(ngx.req.get_body_data() or "")
   local input = type(request) == "table" and request.input
   input = type(input) == "string" and { input } or input
   if type(input) ~= "table" or #input == 0 or #input > MOST_TEXTS then
      return refuse(400, ('send JSON whose "input" is a text, or a list of 1 to %d texts'):format(MOST_TEXTS))
   end
   local ok, result = pcall(compute, input) -- grain checks the texts, and its errors are ordinary ones
   if not ok then
      return refuse(400, (tostring(result):gsub("^.-%.lua:%d+: ", "")))
   end
   reply(200, { object = "list", data = result })
end

return embeddings
