-- Lua values as messages on a pipe: a length, a space, and that many bytes of MessagePack.

local messages = {}

function messages.encode(value)
   local bytes = vim.mpack.encode(value)
   return #bytes .. " " .. bytes
end

--- Returns a function to call with what is read. It calls `receive` with each message that is whole.
function messages.reader(receive)
   local buffer = ""
   return function(bytes)
      buffer = buffer .. bytes
      local length, first = buffer:match("^(%d+) ()")
      while length and #buffer >= first + length - 1 do
         local value = vim.mpack.decode(buffer:sub(first, first + length - 1))
         buffer = buffer:sub(first + length)
         receive(value)
         length, first = buffer:match("^(%d+) ()")
      end
   end
end

return messages
