-- Finds the lines of a file that mean most nearly what a query does, whatever words they use.

local grain = require "grain"

local options = grain.options({
   "Searches the lines of a text by their meaning.",
   file = { position = 1, required = true, help = "a text with one passage on each line" },
   query = { position = 2, required = true },
   model = { default = "sentence-transformers/all-MiniLM-L6-v2", help = "a name on the hub, or a folder" },
   top = { default = 3, type = "integer", min = 1, help = "how many lines to show" },
   encoding = { help = "the text's, if it is not UTF-8" },
})

local passages = {}
for line in grain.data.read_text(options.file, { encoding = options.encoding }):gmatch("%S[^\r\n]*") do
   passages[#passages + 1] = line
end

-- The dot product of two vectors of length 1 is the cosine of their angle.
local embed = grain.models.pipeline(options.model, { task = "embedding" })
local vectors = embed(passages, { normalize = true })
local similarities = vectors:mv(embed(options.query, { normalize = true }))

local scores, places = similarities:topk(math.min(options.top, #passages))
for i = 1, places:numel() do
   print(("%.3f  %s"):format(scores:item(i), grain.data.printable(passages[places[i]:position()])))
end
