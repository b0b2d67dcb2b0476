-- Makes a spec of each { message, arguments... }. The message starts with the name of the op.

local assert = require "luassert"
local ops = require "grain.tensor.ops"

return function(it, cases)
   for _, case in ipairs(cases) do
      it("refuses with " .. case[1], function()
         assert.raises(case[1], ops[case[1]:match("^[%w_]+")], unpack(case, 2))
      end)
   end
end
