local system = require "spec.support.system"

describe("a tensor of more than 2^31 elements", function()
   it("indexes, reduces, computes and saves #large", function()
      local output = system.run(
         system.lua(
            ([[
         local ROWS, COLUMNS, PATH = 32772, 65541, %q
         local COUNT, FAR = ROWS * COLUMNS, 2 ^ 31 + 5
         local function say(...) io.write(table.concat({ ... }, " "), "\n") end
         local function cycle(count, period) return (grain.arange(count) %% period):to("uint8") end

         grain.scope(function()
            local grid = cycle(ROWS, 3):view(-1, 1) + cycle(COLUMNS, 7)
            local x = grid:view(-1):add_(1)
            x[FAR + 1] = 200
            local places = grain.tensor({ FAR, COUNT - 1, 5 }, { dtype = "int64" })
            say(x:numel(), x:item(FAR + 1), x[-1]:item(), grid:item(ROWS, 2))
            say(unpack(x:narrow(1, FAR, 3):totable()))
            say(unpack(grain.cat({ x[places], x:gather(1, places) }, 1):totable()))
            say(x:sum():item(), x:argmax():item(), grid:transpose(1, 2)[-1]:sum():item())
            grain.save(x, PATH)
         end)
         local loaded = grain.load(PATH)
         os.remove(PATH)
         say(loaded:item(FAR + 1), loaded:view(ROWS, COLUMNS):select(2, -1):sum():item())]]):format(
               system.folder() .. "/x.h5"
            )
         )
      )

      local rows, columns, far = 32772, 65541, 2 ^ 31 + 5
      local function at(place)
         return math.floor(place / columns) % 3 + place % columns % 7 + 1
      end
      -- Both sides hold whole cycles, whose means are 1 and 3.
      local count = rows * columns
      local sum, last = count * (1 + 3 + 1) + 200 - at(far), at(count - 1)
      local expected = {
         { count, 200, last, at(count - columns + 1) },
         { at(far - 1), 200, at(far + 1) },
         { 200, last, at(5), 200, last, at(5) },
         { sum, far, rows * (1 + 6 + 1) },
         { 200, rows * (1 + 6 + 1) },
      }
      for i, line in ipairs(expected) do
         expected[i] = table.concat(line, " ") .. "\n"
      end
      assert.equal(table.concat(expected), output)
   end)
end)
