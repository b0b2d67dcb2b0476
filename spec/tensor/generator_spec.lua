local grain = require "grain"

describe("a Generator", function()
   it("draws what that seed gives, and leaves the device's stream alone", function()
      grain.seed(7)
      local expected = { grain.randn(3), grain.randint(0, 100, { 3 }), grain.dropout(grain.ones(16)) }
      grain.seed(7)
      local generator = grain.Generator(7)
      local found = {
         grain.randn(3, { generator = generator }),
         grain.randint(0, 100, { 3 }, { generator = generator, dtype = "int32" }),
         generator:run(grain.dropout, grain.ones(16)),
      }
      assert.close(expected, found, 0)
      assert.raises("oops", generator.run, generator, error, "oops")
      assert.close(expected[1], grain.randn(3), 0)
      assert.close(expected[1], generator:seed(7):run(grain.randn, 3), 0)
      assert.is_false(grain.Generator():run(grain.rand, 3):equal(grain.Generator():run(grain.rand, 3)))
   end)

   it("saves and loads its position", function()
      local generator, other = grain.Generator(1), grain.Generator(2)
      generator:run(grain.rand, 5)
      grain.deserialize(grain.serialize(generator), { into = other })
      assert.close(generator:run(grain.rand, 5), other:run(grain.rand, 5), 0)
   end)

   it("moves on in a compiled function, inside it or around it", function()
      local inner, outer, twin = grain.Generator(3), grain.Generator(3), grain.Generator(3)
      local inside, around =
         grain.compile(function()
            return grain.rand(4, { generator = inner })
         end), grain.compile(grain.rand)
      for _ = 1, 3 do
         around(4)
         local expected = twin:run(grain.rand, 4)
         assert.close({ expected, expected }, { inside(), outer:run(around, 4) }, 0)
      end
   end)

   it("serves the second run of a recomputed block, and no other coroutine", function()
      local generator, x = grain.Generator(1), grain.ones(64, { requires_grad = true })
      local y = generator:run(grain.recompute, grain.dropout, x)
      assert.close(y, grain.grad(y:sum(), x), 0)
      grain.seed(5)
      coroutine.wrap(generator.run)(generator, coroutine.yield)
      assert.close(grain.rand(3), grain.Generator(5):run(grain.rand, 3), 0)
   end)

   it("explains bad input", function()
      assert.raises("rand: 'generator' must be a Generator, not 1", grain.rand, 2, { generator = 1 })
      assert.raises("'seed' must be a whole number", grain.Generator, 0.5)
   end)
end)
