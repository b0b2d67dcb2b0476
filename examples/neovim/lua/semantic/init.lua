-- The editor's side of the search. It only collects lines and shows results, so it never waits for the model.

local messages = require "semantic.messages"
local uv = vim.uv or vim.loop

local semantic = { model = "sentence-transformers/all-MiniLM-L6-v2", top = 10 }

local FOLDER = vim.fn.fnamemodify(debug.getinfo(1, "S").source:sub(2), ":p:h:h")

local requests
--- What to do with each reply that is still to come, in order.
local waiting = {}

--- A thread's function can have no upvalues, so it is given all that it needs.
local function run_worker(path, cpath, input, output)
   package.path, package.cpath = path, cpath
   require "semantic.worker"(input, output)
end

local function start_worker()
   local there, back = uv.pipe({}, { nonblock = true }), uv.pipe({ nonblock = true }, {})
   local replies = uv.new_pipe()
   requests = uv.new_pipe()
   requests:open(there.write)
   replies:open(back.read)
   local read = messages.reader(vim.schedule_wrap(function(reply)
      table.remove(waiting, 1)(reply)
   end))
   replies:read_start(function(_, bytes)
      read(bytes or "")
   end)
   local path = FOLDER .. "/?.lua;" .. package.path
   semantic.thread = uv.new_thread(run_worker, path, package.cpath, there.read, back.write)
end

--- Fills the quickfix list, some time after it has returned.
function semantic.search(query)
   local lines, places = {}, {}
   for _, buffer in ipairs(vim.fn.getbufinfo({ buflisted = 1, bufloaded = 1 })) do
      local is_file = vim.bo[buffer.bufnr].buftype == ""
      for number, line in ipairs(is_file and vim.api.nvim_buf_get_lines(buffer.bufnr, 0, -1, false) or {}) do
         if line:find("[%w\128-\255]") then
            lines[#lines + 1], places[#lines + 1] = line, { bufnr = buffer.bufnr, lnum = number }
         end
      end
   end
   if not lines[1] then
      return vim.notify("Semantic: the open buffers have no text", vim.log.levels.WARN)
   elseif not requests then
      start_worker()
   end
   table.insert(waiting, function(reply)
      if reply.problem then
         return vim.notify("Semantic: " .. reply.problem, vim.log.levels.ERROR)
      end
      local items = {}
      for i, found in ipairs(reply.best) do
         items[i] = places[found.position]
         items[i].text = ("%.2f  %s"):format(found.score, lines[found.position]:gsub("%z", " "))
      end
      vim.fn.setqflist({}, " ", { title = "Semantic " .. query, items = items })
      vim.cmd("copen")
   end)
   requests:write(
      messages.encode({ model = semantic.model, top = semantic.top, query = query, lines = lines })
   )
end

return semantic
