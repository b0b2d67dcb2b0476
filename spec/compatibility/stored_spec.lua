-- What each release stored still opens, and means what it meant.

local cases = require "spec.compatibility.cases"
local check = require "grain.core.check"
local grain = require "grain"
local ops = require "grain.tensor.ops"
local system = require "spec.support.system"

local RELEASES = "spec/compatibility/releases/"

-- Resuming is announced there.
local stderr = io.stderr
setup(function()
   rawset(io, "stderr", io.tmpfile())
end)
teardown(function()
   rawset(io, "stderr", stderr)
end)

for _, file in ipairs(system.list(RELEASES)) do
   describe("what grain " .. file:gsub("%.h5$", "") .. " stored", function()
      local stored = grain.load(RELEASES .. file)
      for _, name in ipairs(check.names(stored)) do
         it("opens whole: " .. name, function()
            grain.seed(2) -- not the writer's, so that nothing can be right without having been loaded
            assert.close(stored[name].numbers, cases[name].read(stored[name].bytes), 1e-5)
         end)
      end
   end)
end

describe("this release", function()
   local stored = grain.load(RELEASES .. grain.version .. ".h5")

   it("has stored every case, and has a case for every optimizer and schedule", function()
      local since = io.open(RELEASES .. "unreleased.h5") and grain.load(RELEASES .. "unreleased.h5") or {}
      assert.same(check.names(cases), check.names(check.merge(stored, since)))
      for _, name in ipairs(check.names(grain.optim)) do
         assert(cases[name] or name:find("^%l"), name .. " has no case")
      end
   end)

   it("has stored every internal op that a file may name", function()
      local graphs = stored.symbol.bytes .. system.read("spec/symbol/dynamic1.h5")
      for _, case in ipairs({ stored.export, stored.export_of_custom_op }) do
         graphs = graphs .. grain.deserialize(case.bytes).graph:bytes()
      end
      graphs = graphs .. system.read("spec/symbol/subscripts1.json")
      for op in system.read("scripts/reference_generator/promised.txt"):gmatch("\nop ([%w_]+)%f[\n]") do
         assert(ops.documented[op] or graphs:find(('"op": "%s"'):format(op)), op .. " is in no case")
      end
   end)
end)

describe("a file of a later format", function()
   it("is refused by every way of reading one", function()
      local path, model = "spec/io/format2.h5", grain.chain.Linear(1, 1)
      local opt, refusal = grain.optim.SGD(model), "format version 2, but this grain reads up to 1"
      assert.raises(refusal, model.load, model, path)
      assert.raises(refusal, opt.load, opt, path)
      assert.raises(refusal, grain.deserialize, system.read(path))
      assert.raises(refusal, grain.inspect, path)
      assert.raises(refusal, grain.import, path)
      assert.raises(refusal, grain.data.stream, path, "value")
      assert.raises(refusal, grain.fit, model, {
         data = grain.data.loader({ grain.ones(1, 1), grain.ones(1, 1) }),
         loss = grain.mse_loss,
         optimizer = opt,
         checkpoint = system.write(system.folder() .. "/run.h5", system.read(path)),
      })
   end)
end)

describe("an option that a file is too old to hold", function()
   it("has its default, in an optimizer and in a schedule", function()
      local opt = grain.optim.Adam(grain.chain.Linear(1, 1))
      local objects = { optimizer = opt, schedule = grain.optim.StepLR(opt, 2) }
      local old = grain.deserialize(grain.serialize(objects))
      old.optimizer.options.eps, old.schedule.options.gamma, opt.eps = nil, nil, 0.5
      grain.deserialize(grain.serialize(old), { into = objects })
      assert.equal(1e-8, opt.eps)
      objects.schedule = grain.optim.StepLR(opt, 2, 0.5)
      assert.raises(
         "gamma was 0.1, and is now 0.5",
         grain.deserialize,
         grain.serialize(old),
         { into = objects }
      )
   end)
end)
